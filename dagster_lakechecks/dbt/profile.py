"""The lake that a target of profiles.yml attaches, and the plugin's own options."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from dbt.adapters.duckdb.credentials import Attachment, DuckDBCredentials

from dagster_lakechecks.catalog.database import SETTINGS_THAT_CHANGE_COUNTS
from dagster_lakechecks.gate.gate import LakeOptions
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.options import CommitOptions, GateOptions
from dagster_lakechecks.model.validation import require_known

MODULE = "dagster_lakechecks.dbt"
_OF_COMMITS = ("author", "message", "metadata")
_OF_LAKES = ("lock_timeout", "secrets", "extensions")
_OPTIONS = (*(each.name for each in fields(GateOptions)), *_OF_LAKES, "database", *_OF_COMMITS)


@dataclass(frozen=True)
class Target:
    lake: LakeOptions
    commit: CommitOptions
    is_path: bool
    """The lake is the target's `path`, so dbt attaches it before any plugin is asked."""


def read_target(profile: DuckDBCredentials) -> Target:
    entries = [entry for entry in profile.plugins or () if entry.module == MODULE]
    if len(entries) > 1:
        raise ConfigError(f"List {MODULE} once. It gates one lake.")
    given = dict(entries[0].config or {})  # what dbt hands a plugin is mixed with the settings
    require_known(given, _OPTIONS, f"The config of {MODULE}")
    commit = CommitOptions(**{name: given.pop(name) for name in _OF_COMMITS if name in given})
    own = Attachment(profile.path)
    alias, lake = _choose(profile, own, given.pop("database", None))
    options = {name.upper(): _unquoted(value) for name, value in (lake.options or {}).items()}
    options = {name: value for name, value in options.items() if value is not None}
    options.pop("TYPE", None)
    catalog = f"ducklake:{lake.path[len('ducklake:') :] if _has_prefix(lake) else lake.path}"
    if catalog.removeprefix("ducklake:").replace("_", "").isalnum():
        raise ConfigError(
            f"The lake {alias} is named by a DuckLake secret, so the gate can't tell which lock to "
            "take. Give its catalog as the path, such as 'ducklake:postgres:dbname=lake'."
        )
    lake_options = LakeOptions(
        catalog=catalog,
        alias=alias,
        data_path=options.pop("DATA_PATH", None),
        read_only=bool(options.pop("READ_ONLY", lake.read_only)),
        attach_options=options,
        settings=_settings(profile),
        **given,
    )
    return Target(lake_options, commit, lake is own)


def _choose(
    profile: DuckDBCredentials, own: Attachment, database: str | None
) -> tuple[str, Attachment]:
    lakes = {
        each.alias or profile.path_derived_database_name(each.path): each
        for each in (own, *(profile.attach or ()))
        if _is_lake(each)
    }
    for alias, lake in lakes.items():
        if fold(alias) == fold(database or profile.database) or (len(lakes) == 1 and not database):
            return alias, lake
    raise ConfigError(
        f"{MODULE} found no DuckLake named {database or profile.database!r} in this target. List "
        "one under `attach`, with a path that starts with 'ducklake:', and make its alias the "
        "target's `database`."
    )


def _is_lake(attachment: Attachment) -> bool:
    kind = attachment.type or (attachment.options or {}).get("type", "")
    return _has_prefix(attachment) or fold(kind) == "ducklake"


def _has_prefix(attachment: Attachment) -> bool:
    return fold(attachment.path).startswith("ducklake:")


def _unquoted(value: Any) -> Any:
    """dbt takes a value in quotes for SQL."""
    text = value.strip() if isinstance(value, str) else ""
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1].replace(text[0] * 2, text[0]) if is_quoted else value


def _settings(profile: DuckDBCredentials) -> Mapping[str, Any]:
    """Those that a stamp must tell of. dbt applies the others itself."""
    if "disabled_optimizers" in map(fold, profile.settings or {}):
        raise ConfigError(
            "Move disabled_optimizers from the target's `settings` to its `config_options`. dbt "
            "sets it again for each model, which would turn on optimizers that give wrong counts."
        )
    given = {**(profile.config_options or {}), **(profile.settings or {})}
    return {name: v for name, v in given.items() if fold(name) in SETTINGS_THAT_CHANGE_COUNTS}
