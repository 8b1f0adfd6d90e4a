"""Which statements a gated connection takes, besides queries and changes of the lake."""

from duckdb import StatementType

from dagster_lakechecks.catalog import attach
from dagster_lakechecks.catalog.config import LakeConfig
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql import outline, side_effects
from dagster_lakechecks.sql.commands import Command

_LEAVING_THE_LAKE_ALONE = (
    *(StatementType.COPY, StatementType.EXPORT, StatementType.LOAD, StatementType.VACUUM),
    *(StatementType.CREATE, StatementType.DROP),  # of a secret
    StatementType.PREPARE,
)
_OF_NAMES = {"use", "schema", "search_path"}
# Each is set again for the checks, or can't change a count or what is stored.
_SETTINGS = {
    *_OF_NAMES,
    *("variable", "time", "timezone", "calendar", "python_enable_replacements"),
    *("threads", "worker_threads", "memory_limit", "max_memory", "preserve_insertion_order"),
    *("temp_directory", "max_temp_directory_size", "pandas_analyze_sample", "file_search_path"),
    *("enable_progress_bar", "disable_progress_bar", "enable_object_cache"),
}
_FAMILIES = ("s3_", "http_", "azure_")


def require_admitted(command: Command, config: LakeConfig) -> None:
    if command.type in (StatementType.SET, StatementType.PRAGMA):
        name = _setting(command)
        if name not in _SETTINGS and not name.startswith(_FAMILIES):
            raise ConfigError(
                f"A gated connection can't set {name}, which could change what the checks count. "
                "Give it in the lake's settings."
            )
    elif command.type in (StatementType.ATTACH, StatementType.DETACH):
        own = {fold(config.alias), fold(attach.metadata_database(config))}
        if outline.word(command.tokens, 1) == "or" or fold(command.tokens[-1].value) in own:
            raise ConfigError("A gated connection can't detach the lake, or replace a database.")
    elif command.type not in _LEAVING_THE_LAKE_ALONE:
        raise ConfigError(
            f"A gated connection refuses this {command.outline.verb.upper()} statement, which "
            "could bypass the gate. Use lake.connection() for that."
        )


def only_reads(command: Command) -> bool:
    explains = command.type == StatementType.EXPLAIN and side_effects.only_selects(command.sql)
    return command.is_query or explains


def moves_names(command: Command) -> bool:
    """Whether it changes the schemas in which a bare name is looked up."""
    return command.type == StatementType.SET and _setting(command) in _OF_NAMES


def _setting(command: Command) -> str:
    if command.outline.verb == "use":
        return "use"
    return fold(outline.skip(command.outline.rest, "global", "session", "local")[0].value)
