"""Loading DuckDB's extensions without a download."""

from importlib.util import find_spec
from pathlib import Path

import duckdb

from dagster_lakechecks.model.errors import LakeUnavailable
from dagster_lakechecks.sql.quoting import identifier, literal


def load(connection: duckdb.DuckDBPyConnection, name: str) -> None:
    """Load an extension from its wheel, or else through DuckDB's own INSTALL.

    Only the binary is taken from the wheel, and DuckDB verifies its signature.
    """
    try:
        if binary := _packaged_binary(name):
            connection.execute(f"LOAD {literal(str(binary))}")
        else:
            connection.execute(f"INSTALL {identifier(name)}; LOAD {identifier(name)}")
    except duckdb.Error as error:
        wheel = f"duckdb-extension-{name.replace('_', '-')}=={duckdb.__version__}"
        raise LakeUnavailable(
            f"DuckDB's {name} extension could not be loaded. Run `pip install {wheel}`. "
            f"DuckDB said: {error}"
        ) from None


def _packaged_binary(name: str) -> Path | None:
    spec = find_spec(f"duckdb_extension_{name}")
    for folder in (spec.submodule_search_locations or ()) if spec else ():
        binary = Path(folder, "extensions", f"v{duckdb.__version__}", f"{name}.duckdb_extension")
        if binary.is_file():
            return binary
    return None
