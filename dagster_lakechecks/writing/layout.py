"""A table's comments and physical partitioning."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import Column
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.options import WriteOptions
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.sql.quoting import identifier, literal, require_storable
from dagster_lakechecks.writing.messages import log, names

_CALENDAR = ("year", "month", "day", "hour")
_TRANSFORM = re.compile(
    rf"\s*(?:({'|'.join(_CALENDAR)})\s*\(|bucket\s*\(\s*(\d+)\s*,)\s*(.+?)\s*\)\s*", re.IGNORECASE
)


@dataclass(frozen=True)
class PartitionKey:
    column: str
    """Folded."""
    transform: str = "identity"
    """As DuckLake stores it: `identity`, `year`, `bucket(4)`."""

    @property
    def is_bucket(self) -> bool:
        return self.transform.startswith("bucket(")

    @property
    def sql(self) -> str:
        column = identifier(self.column)
        if self.is_bucket:
            return f"{self.transform[:-1]}, {column})"
        return column if self.transform == "identity" else f"{self.transform}({column})"


@dataclass(frozen=True)
class Layout:
    comment: str | None = None
    column_comments: Mapping[str, str | None] = field(default_factory=dict)
    """By folded name."""
    partitioning: tuple[PartitionKey, ...] = ()
    fills_older_rows: bool = False
    """A column was added with a default, which the rows from before it do not hold themselves."""


def read_layout(session: Session, table: TableName) -> Layout:
    """The layout as it is committed."""
    facts = session.database.metadata.layout(table)
    return Layout(
        next((said for about, _, said in facts if about == "table"), None),
        {fold(column): said for about, column, said in facts if about == "column"},
        tuple(PartitionKey(fold(c), said) for about, c, said in facts if about == "partition"),
        any(about == "filled" for about, _, _ in facts),
    )


def concerns_layout(options: WriteOptions) -> bool:
    given = (options.description, options.partition_by)
    return bool(options.column_descriptions) or given != (None, None)


def wanted_layout(
    table: TableName, columns: Sequence[Column], current: Layout, options: WriteOptions
) -> Layout:
    """The current layout, with what the options say in its place."""
    comments = dict(current.column_comments)
    for name, text in options.column_descriptions.items():
        if fold(name) not in {fold(column.name) for column in columns}:
            # Documentation that has gone stale is no reason to turn rows away.
            log.warning("%s has no column %r, so its description is left out.", table, name)
            continue
        require_storable(text, f"The description of column {name!r} of {table}")
        comments[fold(name)] = text or None
    wanted = replace(current, column_comments=comments)
    if options.description is not None:
        require_storable(options.description, f"The description of {table}")
        wanted = replace(wanted, comment=options.description or None)
    if options.partition_by is not None:
        keys = (_partition_key(table, columns, text) for text in options.partition_by)
        wanted = replace(wanted, partitioning=tuple(dict.fromkeys(keys)))
    for key in wanted.partitioning:
        column = find_column(table, columns, key.column, "partition_by")
        if key.transform in _CALENDAR and not column.type.startswith(("DATE", "TIMESTAMP")):
            raise ConfigError(
                f"{table} can't be partitioned by {key.transform}({column.name}), since the column "
                f"would be {column.type}. Give it a date or timestamp, or change partition_by."
            )
    return wanted


def layout_changes(name: str, current: Layout, wanted: Layout) -> Iterator[str]:
    """The statements that give a layout to the table of this quoted name."""
    if wanted.partitioning != current.partitioning:
        keys = ", ".join(key.sql for key in wanted.partitioning)
        change = f"SET PARTITIONED BY ({keys})" if keys else "RESET PARTITIONED BY"
        yield f"ALTER TABLE {name} {change}"
    if wanted.comment != current.comment:
        yield f"COMMENT ON TABLE {name} IS {literal(wanted.comment)}"
    for column, text in wanted.column_comments.items():
        if text != current.column_comments.get(column):
            yield f"COMMENT ON COLUMN {name}.{identifier(column)} IS {literal(text)}"


def find_column(table: TableName, columns: Sequence[Column], name: str, option: str) -> Column:
    for column in columns:
        if fold(column.name) == fold(name):
            return column
    known = [column.name for column in columns]
    hint = did_you_mean(name, known) or f" The columns are {names(known)}."
    raise ConfigError(f"{option} names {name!r}, which is not a column of {table}.{hint}")


def _partition_key(table: TableName, columns: Sequence[Column], text: str) -> PartitionKey:
    transform, name = "identity", text
    is_column = any(fold(column.name) == fold(text) for column in columns)
    if not is_column and (found := _TRANSFORM.fullmatch(text)):
        transform = found[1].lower() if found[1] else f"bucket({int(found[2])})"
        name = found[3]
        if name[0] == name[-1] == '"':
            name = name[1:-1].replace('""', '"')
    return PartitionKey(fold(find_column(table, columns, name, "partition_by").name), transform)
