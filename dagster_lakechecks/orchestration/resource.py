"""`LakeResource`: a lake as Dagster config."""

import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, Field, fields
from typing import Any, get_type_hints

import dagster as dg
import duckdb
import pydantic
from dagster_duckdb import DuckDBResource

from dagster_lakechecks.catalog.config import S3, Postgres, Setting
from dagster_lakechecks.gate.gate import Gate, LakeOptions
from dagster_lakechecks.lake import Lake, lake_over
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.options import GateOptions
from dagster_lakechecks.model.policy import Severity
from dagster_lakechecks.model.validation import require_known
from dagster_lakechecks.orchestration.credentials import conceal, reveal
from dagster_lakechecks.orchestration.io import multi_asset
from dagster_lakechecks.orchestration.logs import forwarding_logs
from dagster_lakechecks.rulebook.editing import Declaration

# Dagster sets a resource up again for each resource that nests it. They all share one open lake.
_open_in_runs: weakref.WeakValueDictionary[tuple[str, str], Gate] = weakref.WeakValueDictionary()


_IN_CONFIG: dict[Any, Any] = {
    str | os.PathLike[str] | None: str | None,
    str | Postgres | None: str | None,
    str | Sequence[str]: list[str],
    Mapping[str, Setting]: dict[str, Any],
    Mapping[str, Severity]: dict[str, str],
}


def _config_class(
    name: str, base: type, declared: type, options: Iterable[Field[Any]], **own: Any
) -> Any:
    """Dagster's config with a field for each option, but for those given as `own`."""
    hints = get_type_hints(declared)
    derived: dict[str, Any] = {}
    for option in options:
        default: Any = {} if callable(option.default_factory) else option.default
        default = ... if default is MISSING else [] if default == () else default
        derived[option.name] = (_IN_CONFIG.get(hints[option.name], hints[option.name]), default)
    if "schema_" in own:  # pydantic keeps the name for itself
        del derived["schema"]
    return pydantic.create_model(name, __base__=base, __module__=__name__, **derived | own)


def _optional(kind: Any, description: str | None = None, alias: str | None = None) -> Any:
    return kind | None, pydantic.Field(default=None, description=description, alias=alias)


S3Config = _config_class("S3Config", dg.Config, S3, fields(S3))
PostgresConfig = _config_class(
    "PostgresConfig",
    dg.Config,
    Postgres,
    fields(Postgres),
    port=(int, Postgres.port),
    schema_=_optional(str, alias="schema"),
)
_Options = _config_class(
    "_Options",
    DuckDBResource,
    LakeOptions,
    LakeOptions.for_users(),
    postgres=_optional(PostgresConfig, "What catalog=Postgres(…) becomes in Dagster's config."),
    s3=_optional(S3Config),
    schema_=_optional(
        str, "The schema of assets that name none. Else their key's prefix, or main.", "schema"
    ),
)


class LakeResource(_Options):  # type: ignore[misc,valid-type]
    """A DuckLake whose writes pass through its checks. It takes the options of `Lake`."""

    database: str = pydantic.Field(default=":memory:", description="Unused. See path and catalog.")

    _run_id: str | None = pydantic.PrivateAttr(default=None)
    _gate: Gate | None = pydantic.PrivateAttr(default=None)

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
        with opened(self) as gate:
            yield lake_over(gate)

    @contextmanager
    def get_connection(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """A plain connection with the lake current. Its writes are not gated.

        It stays open for as long as a relation needs it, so that an asset can return one.
        """
        with self.get_lake() as lake:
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
        with opened(self) as gate:
            return multi_asset.write(gate, default_schema(self), context, sources, options)

    def _standing(self) -> list[Declaration]:
        """Where a subclass can add rules to what the definitions say of a table."""
        return []


@contextmanager
def naming_bad_options(holder: str) -> Iterator[None]:
    try:
        yield
    except pydantic.ValidationError as error:  # its own text would quote a password
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise ConfigError(f"{holder} has a bad option. {'; '.join(problems)}.") from None


@contextmanager
def opened(resource: LakeResource, *, only_to_read: bool = False) -> Iterator[Gate]:
    """With `only_to_read` no lake is created: where there is none, it raises `LakeNotFound`."""
    key = (resource._run_id or "", repr(dict(resource)))
    with forwarding_logs():
        if (gate := _open_in_runs.get(key)) is None:
            options = _lake_options(resource)
            options["read_only"] = only_to_read or options["read_only"]
            gate = Gate.open(LakeOptions(**options), resource._standing())
        # While one process has a DuckDB file open, every other waits.
        if resource._run_id and not only_to_read and gate.database.config.backend != "duckdb":
            resource._gate = _open_in_runs[key] = gate
        with gate.shared() as gate:
            yield gate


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
