"""Which of DuckDB's extensions a lake needs, and loading them without a download."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import duckdb

from dagster_lakechecks.catalog.config import LakeConfig
from dagster_lakechecks.catalog.credentials import scrub
from dagster_lakechecks.catalog.storage import parameter_of, store_of
from dagster_lakechecks.model.errors import LakeUnavailable
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql.quoting import identifier, literal

_FOR_ENCRYPTION = "httpfs"
"""It brings OpenSSL, without which DuckDB writes no encrypted file."""

# By the word that a catalog, a store or a type of secret goes by.
_SERVING = {
    **dict.fromkeys(("s3", "gcs", "r2", "http", "https", "hf"), "httpfs"),
    "azure": "azure",
    "postgres": "postgres_scanner",
    "sqlite": "sqlite_scanner",
}
_EXTRAS = {"httpfs": "s3", "aws": "s3", "azure": "azure", "postgres_scanner": "postgres"}
_SIGN_OF_MISSING = re.compile(
    r"requires the extension (\w+) to be|it exists in the (\w+) extension|ensure (\w+) is loaded"
)


def load_for_options(connection: duckdb.DuckDBPyConnection, config: LakeConfig) -> None:
    types = [parameter_of(secret, "type") for secret in config.storage_secrets.values()]
    names = ["ducklake", *(_SERVING[word] for word in (config.backend, *types) if word in _SERVING)]
    names += for_paths(config.data_location)
    options = {fold(name): fold(str(value)) for name, value in config.attach_options.items()}
    if options.get("encrypted") in ("true", "1") and not config.read_only:
        names.append(_FOR_ENCRYPTION)
    names += [_SERVING.get(name, name) for name in map(fold, config.extensions)]
    for name in dict.fromkeys(names):
        load(connection, name)


def load_for_lake(connection: duckdb.DuckDBPyConnection, config: LakeConfig, schema: str) -> None:
    """What an attached lake needs besides. `schema` is that of DuckLake's own tables, quoted."""
    if config.read_only and not _packaged_binary(_FOR_ENCRYPTION):
        return  # DuckDB can decrypt without it
    query = f"SELECT value FROM {schema}.ducklake_metadata WHERE key = 'encrypted'"
    if connection.execute(query).fetchall() == [("true",)]:
        load(connection, _FOR_ENCRYPTION)


def for_paths(*paths: str | os.PathLike[str] | None) -> list[str]:
    stores = (store_of(os.fspath(path)) for path in paths if path)
    return [_SERVING[store] for store in stores if store in _SERVING]


def execute(
    connection: duckdb.DuckDBPyConnection, sql: str, parameters: Sequence[object] = ()
) -> None:
    """Run a statement, with any extension that it turns out to need.

    Left to itself, DuckDB would download that, though its wheel is here.
    """
    setting, loaded = "autoload_known_extensions", set()
    ((before,),) = connection.execute("SELECT current_setting(?)", [setting]).fetchall()
    while True:
        connection.execute(f"SET GLOBAL {setting} = false")
        try:
            connection.execute(sql, parameters)
            return
        except duckdb.Error as error:
            found = _SIGN_OF_MISSING.search(str(error))
            if not found or (missing := found[found.lastindex or 0]) in loaded:
                raise
        finally:
            connection.execute(f"SET GLOBAL {setting} = {literal(before)}")
        load(connection, missing)
        loaded.add(missing)


def load(connection: duckdb.DuckDBPyConnection, name: str) -> None:
    """Load an extension from its wheel, or else through DuckDB's own INSTALL.

    Only the binary is taken from the wheel, and DuckDB verifies its signature.
    """
    try:
        if binary := _packaged_binary(name):
            connection.execute(f"LOAD {literal(str(binary))}")
            return
        with suppress(duckdb.IOException):  # it may be built in, or installed
            connection.execute(f"LOAD {identifier(name)}")
            return
        connection.execute(f"INSTALL {identifier(name)}; LOAD {identifier(name)}")
        return
    except duckdb.Error as error:
        cause = scrub(str(error))
    wheel = f"duckdb-extension-{name.replace('_', '-')}=={duckdb.__version__}"
    package = f"'dagster-lakechecks[{_EXTRAS[name]}]'" if name in _EXTRAS else wheel
    raise LakeUnavailable(
        f"DuckDB's {name} extension could not be loaded. Run `pip install {package}`. Where it has "
        "no wheel, DuckDB must reach its repository, or the one in the setting "
        f"custom_extension_repository. DuckDB said: {cause}"
    )


def _packaged_binary(name: str) -> Path | None:
    spec = find_spec(f"duckdb_extension_{name}")
    for folder in (spec.submodule_search_locations or ()) if spec else ():
        binary = Path(folder, "extensions", f"v{duckdb.__version__}", f"{name}.duckdb_extension")
        if binary.is_file():
            return binary
    return None
