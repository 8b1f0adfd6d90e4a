"""Altering a table or a view, for loads and for a user's SQL alike, clear of DuckLake's faults.

DuckLake accepts each of the changes that are refused here, and then damages the catalog, misreads
rows, or ends the process.
"""

from dataclasses import dataclass, field, replace
from itertools import takewhile
from weakref import WeakKeyDictionary

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import Column, describe
from dagster_lakechecks.model.errors import ConfigError, InvalidData
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.sql import outline, trees
from dagster_lakechecks.sql.outline import Tokens, skip, starts, word
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.writing import sqltypes
from dagster_lakechecks.writing.conversion import changed
from dagster_lakechecks.writing.layout import Layout, PartitionKey, read_layout
from dagster_lakechecks.writing.sqltypes import FLOATS, ZONED_TIME, Type, any_element, any_of


@dataclass
class _Pending:
    """What the open transaction has done to one table or view. DuckLake does not show it."""

    layout: Layout | None = None
    """Read when it is first needed."""
    committed_as: TableName | None = None
    """None if this transaction made it."""
    altered: bool = False
    renamed: bool = False
    reshaped: bool = False
    unpartitioned: bool = False
    new_nested: set[str] = field(default_factory=set)


_transactions: WeakKeyDictionary[Session, dict[TableName, _Pending]] = WeakKeyDictionary()


def note_created(session: Session, name: TableName) -> None:
    _transactions.setdefault(session, {})[name] = _Pending(Layout())


def note_altered(session: Session, name: TableName) -> None:
    """`alter` leaves this to its caller, since a statement with IF EXISTS may change nothing."""
    _pending(session, name).altered = True


def committed_as(session: Session, table: TableName) -> TableName | None:
    """The name that an existing table had when the transaction began. None if it is new."""
    return _pending(session, table).committed_as


def reshaped(session: Session) -> list[TableName]:
    """The tables whose columns the transaction has changed, by their present names."""
    return [name for name, pending in _transactions.get(session, {}).items() if pending.reshaped]


def current_layout(session: Session, table: TableName) -> Layout:
    """With this transaction's partitioning, and the comments that are committed."""
    pending = _pending(session, table)
    if pending.layout is None:
        pending.layout = read_layout(session, pending.committed_as or table)
    return pending.layout


def require_writable(session: Session, table: TableName) -> None:
    if _pending(session, table).unpartitioned:
        raise ConfigError(
            f"DuckLake can't write rows to {table} in the transaction that takes away all its "
            "partitioning. Give it another partitioning, or first commit ALTER TABLE … RESET "
            "PARTITIONED BY on its own."
        )


def alter(session: Session, table: TableName, sql: str, keeps_rows: bool = True) -> None:
    """Run an ALTER or a COMMENT. Without `keeps_rows`, all rows are about to be removed."""
    statement = outline.outline(sql)
    action = statement.rest
    if starts(action, "rename to"):
        _rename(session, table, sql, TableName(table.schema, action[2].value))
    elif word(action, 1) == "partitioned" and word(action) in ("set", "reset"):
        _partition(session, table, sql, action[3:], keeps_rows)
    elif statement.kind == "table" and word(action) in ("add", "alter", "drop", "rename"):
        _change_column(session, table, sql, action, keeps_rows)
    else:
        session.execute(sql)


def _pending(session: Session, name: TableName) -> _Pending:
    return _transactions.setdefault(session, {}).setdefault(name, _Pending(committed_as=name))


def _rename(session: Session, old: TableName, sql: str, new: TableName) -> None:
    pending = _pending(session, old)
    is_new = pending.committed_as is None
    if (pending.altered and not is_new) or (new == old and (is_new or pending.renamed)):
        raise ConfigError(
            f"DuckLake can't rename {old} after this transaction has changed its definition: the "
            "commit would damage the catalog. Rename it first, or in a transaction of its own."
        )
    session.execute(sql)
    pending.renamed = True
    _transactions[session][new] = _transactions[session].pop(old)


def _partition(
    session: Session, table: TableName, sql: str, listed: Tokens, keeps_rows: bool
) -> None:
    pending, layout = _pending(session, table), current_layout(session, table)
    session.execute(sql)
    keys = _partition_keys(listed)
    for place, key in enumerate(keys):
        is_new = key.is_bucket and key not in layout.partitioning[place:][:1]
        if is_new and keeps_rows and _any_row(session, table):
            raise _rehashed(table, key)
    pending.unpartitioned = not keys and (pending.unpartitioned or bool(layout.partitioning))
    pending.layout = replace(layout, partitioning=keys)


def _partition_keys(listed: Tokens) -> tuple[PartitionKey, ...]:
    text = outline.text(listed)
    return tuple(PartitionKey(*key) for key in trees.partition_keys(text)) if text else ()


def _rehashed(table: TableName, key: PartitionKey) -> ConfigError:
    return ConfigError(
        f"{table} holds rows that were not written by {key.sql} as it would now be, and "
        "DuckLake's filters would miss them. Change buckets only in a load that replaces the "
        "whole table, or while it is empty."
    )


def _change_column(
    session: Session, table: TableName, sql: str, action: Tokens, keeps_rows: bool
) -> None:
    pending, layout, verb = _pending(session, table), current_layout(session, table), word(action)
    path, rest = outline.dotted_name(skip(action[1:], "column", "if exists", "if not exists"))
    name, pending.reshaped = fold(path[0]), True
    column = _column(session, table, name)
    if name in pending.new_nested and verb != "add" and (verb, len(path)) != ("drop", 1):
        raise InvalidData(
            f"This transaction has added the column {path[0]!r} to {table}, and DuckLake can't "
            "change a list, struct or map again in the same commit. Commit between the two writes."
        )
    if column and verb == "alter" and word(rest := skip(rest, "set data")) == "type":
        wanted = outline.text(list(takewhile(lambda t: t.word != "using", rest[1:])))
        new = session.value(f"SELECT typeof(CAST(NULL AS {wanted}\n))")  # it may hold comments
        _retype(session, table, sql, column, Type.parse(session, new), keeps_rows)
        return
    if column and verb == "rename" and len(path) > 1:
        _write_out_defaults(session, table, column)
    session.execute(sql)
    if verb == "add":
        added = None if column else _column(session, table, name)
        if added and Type.parse(session, added.type).children:
            pending.new_nested.add(name)
        if outline.after(rest, "default"):
            pending.layout = replace(layout, fills_older_rows=True)
    elif verb == "drop" and len(path) == 1:
        pending.new_nested.discard(name)
    elif verb == "rename" and len(path) == 1:
        keys = (
            replace(key, column=fold(rest[1].value)) if key.column == name else key
            for key in layout.partitioning
        )
        pending.layout = replace(layout, partitioning=tuple(keys))


def _retype(
    session: Session, table: TableName, sql: str, column: Column, new: Type, keeps_rows: bool
) -> None:
    layout, name = current_layout(session, table), identifier(column.name)
    old = Type.parse(session, column.type)
    for key in layout.partitioning:
        is_hashed = key.is_bucket and key.column == fold(column.name)
        if is_hashed and old != new and keeps_rows and _any_row(session, table):
            raise _rehashed(table, key)
    misread = _misread(name, old, new)
    if misread and keeps_rows and _any_row(session, table, misread):
        raise InvalidData(
            f"Column {column.name!r} of {table} can't be altered from {old.sql} to {new.sql}: "
            "DuckLake would keep its statistics, and filters would miss rows. Add a column of the "
            "new type, fill it by UPDATE, and drop the old one."
        )
    if keeps_rows:
        _write_out_defaults(session, table, column)
    session.execute(sql)
    if column.default is not None and not new.children:
        session.execute(
            f"ALTER TABLE {session.table(table)} ALTER {name} SET DEFAULT {column.default}"
        )


def _write_out_defaults(session: Session, table: TableName, column: Column) -> None:
    """DuckLake forgets a retyped column's or a renamed field's default. Older rows read NULL."""
    if current_layout(session, table).fills_older_rows:
        require_writable(session, table)
        name = identifier(column.name)
        session.execute(f"UPDATE {session.table(table)} SET {name} = {name}")


def _misread(value: str, old: Type, new: Type) -> str | None:
    """SQL that is true where a value's statistics, which are text, mean another value as `new`."""
    if old == new or (old.children and old.kind != new.kind):
        return None
    if old.kind == "struct":
        fields = {fold(name): type_ for name, type_ in new.children}
        kept = [(name, type_) for name, type_ in old.children if fold(name) in fields]
        return any_of(*(_misread(sqltypes.field(value, n), t, fields[fold(n)]) for n, t in kept))
    if old.children:
        (elements, before), (_, now) = sqltypes.entries(value, old), sqltypes.entries(value, new)
        return any_element(elements, lambda element: _misread(element, before, now))
    if (
        (old.kind, new.kind) == FLOATS
        or (new.kind == ZONED_TIME and old.kind in sqltypes.NAIVE_TIMES)
        or (new.kind == "json" and old.kind != "varchar")
    ):
        return f"{value} IS NOT NULL"
    is_exact = old.kind in (*sqltypes.SIGNED, *sqltypes.UNSIGNED, "decimal")
    return changed(value, old, new) if is_exact and new.kind in FLOATS else None


def _column(session: Session, table: TableName, folded: str) -> Column | None:
    return next(
        (c for c in describe(session, session.table(table)) if fold(c.name) == folded), None
    )


def _any_row(session: Session, table: TableName, condition: str = "true") -> bool:
    return bool(session.execute(f"SELECT 1 FROM {session.table(table)} WHERE {condition} LIMIT 1"))
