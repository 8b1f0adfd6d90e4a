"""A lake's options as Dagster's config, and back."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, Field, fields
from typing import Any, get_type_hints

import dagster as dg
import pydantic
from dagster_duckdb import DuckDBResource

from dagster_lakechecks.catalog.config import Setting
from dagster_lakechecks.catalog.postgres import Postgres
from dagster_lakechecks.catalog.storage import S3, Secret
from dagster_lakechecks.gate.gate import LakeOptions
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.policy import Severity
from dagster_lakechecks.model.validation import require_known
from dagster_lakechecks.orchestration.credentials import conceal, reveal

PLACES = ("path", "catalog", "postgres")
"""The options that say where a lake is."""

_IN_CONFIG: dict[Any, Any] = {
    str | os.PathLike[str] | None: str | None,
    str | Postgres | None: str | None,
    str | Sequence[str]: list[str],
    Sequence[str]: list[str],
    Mapping[str, Setting]: dict[str, Any],
    Mapping[str, Secret]: dict[str, Any],
    Mapping[str, str | int]: dict[str, Any],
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
OptionsAsConfig = _config_class(
    "OptionsAsConfig",
    DuckDBResource,
    LakeOptions,
    LakeOptions.for_users(),
    postgres=_optional(PostgresConfig, "What catalog=Postgres(…) becomes in Dagster's config."),
    s3=_optional(S3Config),
    schema_=_optional(
        str,
        "For assets that name no schema. By default their key's prefix, or main.",
        "schema",
    ),
)


def as_config(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of `Lake`, in the forms that Dagster's config can hold."""
    config = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in options.items()
    }
    if isinstance(config.get("catalog"), Postgres):
        config["postgres"] = config.pop("catalog")
    if isinstance(names := config.get("require_metadata"), str):
        config["require_metadata"] = [names]
    if isinstance(secrets := config.get("secrets"), Mapping) and secrets.keys() == {"env"}:
        raise ConfigError("Dagster takes a secret named 'env' for a variable. Name it otherwise.")
    config = conceal(config)
    for name, typed, model in (("postgres", Postgres, PostgresConfig), ("s3", S3, S3Config)):
        given = vars(value) if isinstance(value := config.get(name), typed) else value
        if isinstance(given, Mapping):
            require_known(given, [field.name for field in fields(typed)], typed.__name__)
            config[name] = model(**conceal({name: given})[name])
    return config


def as_run_config(value: Any) -> Any:
    """Config as plain data, the only form that Dagster takes for the defaults of a launch."""
    if isinstance(value, dg.Config):
        value = {name.rstrip("_"): item for name, item in value if item is not None}
    if isinstance(value, Mapping):
        return {name: as_run_config(item) for name, item in value.items()}
    if isinstance(value, list):
        return [as_run_config(item) for item in value]
    return {"env": name} if (name := getattr(value, "env_var_name", None)) else value


def lake_options(resource: Any) -> dict[str, Any]:
    names = OptionsAsConfig.model_fields.keys() - {"database"}
    options: dict[str, Any] = reveal({name: getattr(resource, name) for name in names})
    if postgres := options.pop("postgres"):
        options["catalog"] = Postgres(schema=postgres.pop("schema_"), **postgres)
    options["s3"] = None if options["s3"] is None else S3(**options["s3"])
    options["schema"] = options.pop("schema_") or "main"
    options["settings"] = {**options.pop("connection_config"), **options["settings"]}
    return options
