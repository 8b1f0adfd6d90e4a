"""`LakeResource`: a lake as Dagster config."""

import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, Literal

import dagster as dg
import duckdb
import pydantic
from dagster_duckdb import DuckDBResource

from dagster_lakechecks.catalog.config import S3, Postgres
from dagster_lakechecks.lake import Lake
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.options import GateOptions
from dagster_lakechecks.model.validation import require_known
from dagster_lakechecks.orchestration import access
from dagster_lakechecks.orchestration.credentials import conceal, reveal
from dagster_lakechecks.orchestration.io import multi_asset
from dagster_lakechecks.orchestration.logs import forwarding_logs
from dagster_lakechecks.orchestration.tables import AssetTable

# Dagster sets a resource up again for each resource that nests it. They all share one open lake.
_open_in_runs: weakref.WeakValueDictionary[tuple[str, str], Lake] = weakref.WeakValueDictionary()


class PostgresConfig(dg.Config):
    host: str
    database: str
    user: str
    password: str | None = None
    port: int = 5432
    schema_: str | None = pydantic.Field(default=None, alias="schema")
    sslmode: str | None = None


class S3Config(dg.Config):
    key_id: str | None = None
    secret: str | None = None
    session_token: str | None = None
    region: str | None = None
    endpoint: str | None = None
    url_style: str | None = None
    use_ssl: bool | None = None


class LakeResource(DuckDBResource):
    """A DuckLake whose writes pass through its checks. It takes the options of `Lake`."""

    path: str | None = None
    catalog: str | None = None
    postgres: PostgresConfig | None = pydantic.Field(
        default=None, description="What catalog=Postgres(…) becomes in Dagster's config."
    )
    data_path: str | None = None
    s3: S3Config | None = None
    alias: str = "lake"
    schema_: str | None = pydantic.Field(
        default=None,
        alias="schema",
        description="The schema of assets that name none. Else their key's prefix, or main.",
    )
    read_only: bool = False
    attach_options: dict[str, Any] = pydantic.Field(default={})
    settings: dict[str, Any] = pydantic.Field(default={})
    lock_timeout: float = 600.0
    locking: Literal["lake", "table"] = "lake"
    severities: dict[str, str] = pydantic.Field(default={})
    sample: int = 5
    strict: bool = False
    require_checks: bool = False
    require_metadata: list[str] = pydantic.Field(default=[])
    keep_failures: str | None = None
    check_timeout: float | None = None
    force_full: bool = False
    digest: bool = False
    database: str = pydantic.Field(default=":memory:", description="Unused. See path and catalog.")

    _run_id: str | None = pydantic.PrivateAttr(default=None)
    _lake: Lake | None = pydantic.PrivateAttr(default=None)

    def __init__(self, **options: Any) -> None:
        known = [field.alias or name for name, field in type(self).model_fields.items()]
        require_known(options, known, "LakeResource")
        with naming_bad_options("LakeResource"):
            super().__init__(**_as_config(options))
        if self.database != ":memory:":
            raise ConfigError("LakeResource takes no database. Give path, a folder, or catalog.")
        if sum(place is not None for place in (self.path, self.catalog, self.postgres)) != 1:
            raise ConfigError(
                "Give LakeResource exactly one of path (a folder for an embedded lake) and catalog "
                "(what follows 'ducklake:' in an ATTACH, or a Postgres)."
            )
        plain: dict[str, Any] = {k: v for k, v in self.severities.items() if type(v) is str}
        GateOptions(severities=plain)

    @classmethod
    def _is_dagster_maintained(cls) -> bool:
        return False

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        self._run_id = context.run.run_id if context.run else None

    @contextmanager
    def get_lake(self) -> Iterator[Lake]:
        """The lake, whose writes are gated. Relations that it gives outlive the block."""
        with opened(self) as lake:
            yield lake

    @contextmanager
    def get_connection(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """A plain connection with the lake current. Its writes are not gated.

        It stays open for as long as a relation needs it, so that an asset can return one.
        """
        with opened(self) as lake:
            yield lake.connection()

    def write_assets(
        self,
        context: dg.AssetExecutionContext,
        sources: Mapping[Any, object],
        **options: Any,
    ) -> list[dg.MaterializeResult[Any]]:
        """Write the tables of a `multi_asset` in one gated commit: all of them, or none.

        `sources` gives the rows for each asset key. `options` are those of `lake_table`, and hold
        for all the tables in this load. Yield the results from the asset.
        """
        with opened(self) as lake:
            schema = default_schema(self)
            tables = {
                spec.key: self._table(AssetTable.of_spec(spec, schema))
                for spec in context.assets_def.specs
            }
            return multi_asset.write(lake, tables, context, sources, options)

    def _table(self, table: AssetTable) -> AssetTable:
        """Where a subclass can add to what the definitions say of a table."""
        return table


@contextmanager
def naming_bad_options(holder: str) -> Iterator[None]:
    try:
        yield
    except pydantic.ValidationError as error:  # its own text would quote a password
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise ConfigError(f"{holder} has a bad option. {'; '.join(problems)}.") from None


@contextmanager
def opened(resource: LakeResource, *, only_to_read: bool = False) -> Iterator[Lake]:
    """With `only_to_read` no lake is created: where there is none, it raises `LakeNotFound`."""
    key = (resource._run_id or "", repr(dict(resource)))
    with forwarding_logs():
        lake = _open_in_runs.get(key)
        if lake is None:
            options = _lake_options(resource)
            lake = Lake(**{**options, "read_only": only_to_read or options["read_only"]})
        # While one process has a DuckDB file open, every other waits.
        if (
            resource._run_id
            and not only_to_read
            and access.database(lake).config.backend != "duckdb"
        ):
            resource._lake = _open_in_runs[key] = lake
        with access.borrow(lake) as borrowed:
            del lake
            yield borrowed


def default_schema(resource: LakeResource) -> str | None:
    schema: str | None = reveal(resource.schema_)
    return schema


def _as_config(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of `Lake`, in the forms that Dagster's config can hold."""
    config = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in options.items()
    }
    if isinstance(config.get("catalog"), Postgres):
        config["postgres"] = config.pop("catalog")
    if isinstance(names := config.get("require_metadata"), str | tuple):
        config["require_metadata"] = [names] if isinstance(names, str) else list(names)
    for name in ("catalog", "attach_options", "settings", "connection_config"):
        if name in config:
            config[name] = conceal(config[name])
    for name, typed, model in (("postgres", Postgres, PostgresConfig), ("s3", S3, S3Config)):
        given = vars(value) if isinstance(value := config.get(name), typed) else value
        if isinstance(given, Mapping):
            require_known(given, [field.name for field in fields(typed)], typed.__name__)
            config[name] = model(**conceal(given))
    return config


def _lake_options(resource: LakeResource) -> dict[str, Any]:
    options: dict[str, Any] = reveal({name: getattr(resource, name) for name in _OPTIONS})
    if postgres := options.pop("postgres"):
        options["catalog"] = Postgres(schema=postgres.pop("schema_"), **postgres)
    options["s3"] = None if options["s3"] is None else S3(**options["s3"])
    options["schema"] = options.pop("schema_") or "main"
    options["settings"] = {**options.pop("connection_config"), **options["settings"]}
    return options


_OPTIONS = [name for name in LakeResource.model_fields if name != "database"]
