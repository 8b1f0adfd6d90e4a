"""Setting a batch's failing rows aside before the rest is written."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import duckdb

from dagster_lakechecks import writing
from dagster_lakechecks.catalog.database import Session, unique_name
from dagster_lakechecks.catalog.tables import Column, describe
from dagster_lakechecks.checking import functions
from dagster_lakechecks.checking.change import Measured, Rows
from dagster_lakechecks.gate.effects import Summary
from dagster_lakechecks.model.errors import ConfigError, InvalidData, InvalidRule, QueryFailed
from dagster_lakechecks.model.names import QUARANTINE_SCHEMA, TableName, fold, quarantine_of
from dagster_lakechecks.model.options import WriteOptions
from dagster_lakechecks.model.policy import Tolerance, exceeds
from dagster_lakechecks.model.source import Query
from dagster_lakechecks.rulebook.book import Entry
from dagster_lakechecks.rules.kinds._kind import FunctionKind, RowKind
from dagster_lakechecks.sql import side_effects, syntax
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.quoting import identifier, identifiers, literal
from dagster_lakechecks.sql.reading import qualify
from dagster_lakechecks.writing.conversion import changed
from dagster_lakechecks.writing.sqltypes import FLOATS, Type

RULES, RUN, TIME, TABLE = (f"_lakechecks_{n}" for n in ("rules", "run_id", "time", "table"))
SUPERSEDED = "_lakechecks_superseded"
"""When a later load overtook the row, and NULL while it waits. An older table may lack it."""
_OWN_COLUMNS = (RULES, RUN, TIME, TABLE, SUPERSEDED)
GIVEN_COLUMNS = f"COLUMNS(lambda name: name NOT IN ({', '.join(map(literal, _OWN_COLUMNS))}))"
"""For a SELECT from a quarantine table: the columns that the rows came with."""

_RETURNED = "_lakechecks_returned"
_MAX_GENERATIONS = 100
"""How far a quarantined parent takes its descendants with it. The gate rejects what is left."""


@dataclass(frozen=True)
class Split:
    """Each row of the batch is in exactly one of the two parts."""

    good: Rows
    bad: Rows
    """With one more column, the names of the rules that each row broke."""
    by_check: Mapping[str, str]
    """A SELECT of the rows that each check has set aside."""

    def refusal(self, table: TableName, most: Tolerance, n_left_out: int = 0) -> str | None:
        n_rows = self.good.count + self.bad.count + n_left_out
        if not exceeds(self.bad.count, n_rows, most):
            return None
        return (
            f"{self.bad.count:,} of the {n_rows:,} rows for {table} would be quarantined, which is "
            f"more than max_quarantine={most!r}."
        )


def rows_of(table: TableName, check: str | None = None, run_id: str | None = None) -> str:
    """A SELECT of a table's quarantined rows, or of one check's. The lake must be current."""
    aside = quarantine_of(table)
    broke = "" if check is None else f" AND list_contains({RULES}, {literal(check)})"
    in_run = "" if run_id is None else f" AND {RUN} = {literal(run_id)}"
    return (
        f"SELECT * FROM {identifier(aside.schema)}.{identifier(aside.name)} "
        f"WHERE {TABLE} = {literal(owner_text(table))}{broke}{in_run}"
    )


def waiting(session: Session, table: TableName, check: str | None = None) -> str:
    """The same, without the rows that are superseded."""
    return rows_of(table, check) + _unless_marked(
        describe(session, session.table(quarantine_of(table)))
    )


def is_waiting(table: TableName, columns: Sequence[Column]) -> str:
    """The condition for those rows, in a quarantine table with these columns."""
    return f"{TABLE} = {literal(owner_text(table))}{_unless_marked(columns)}"


def owners(session: Session, namespace: Namespace) -> list[TableName]:
    """The tables that have rows in quarantine, whether they still exist or not."""
    found = []
    for aside in (table for table in namespace.tables if table.schema == QUARANTINE_SCHEMA):
        with suppress(duckdb.BinderException):  # someone's own table in that schema
            for (text,) in session.execute(f"SELECT DISTINCT {TABLE} FROM {session.table(aside)}"):
                dots = (i for i, character in enumerate(text or "") if character == ".")
                readings = (TableName(text[:i], text[i + 1 :]) for i in dots)
                found += [table for table in readings if quarantine_of(table) == aside][:1]
    spelled = {table: table for table in namespace.tables}
    return sorted((spelled.get(table, table) for table in found), key=str)


def rules_for(
    so_far: Summary, table: TableName, options: WriteOptions, entries: Sequence[Entry]
) -> list[Entry]:
    """Those of the entries that set rows of this write aside."""
    if options.action or so_far.options.action:
        return []
    own = [e for e in entries if e.owner == table and e.record.policy.action == "quarantine"]
    own = [e for e in own if not so_far.options.waiver_of(e.name)]
    return [e for e in own if not side_effects.writers(e.sql or "", so_far.book.namespace)]


def set_aside(
    session: Session,
    so_far: Summary,
    prepared: writing.Prepared,
    entries: Sequence[Entry],
    measured: Measured,
) -> Split | None:
    """Store the rows that fail these rules. None where there are none."""
    namespace = so_far.book.with_table(prepared.table).namespace
    found = _split(session, namespace, prepared, entries, measured) if entries else None
    if found:
        _store(session, namespace, prepared.table, found.bad.relation, so_far.options.run_id)
    return found


def keep_on_record(session: Session, so_far: Summary, table: TableName, rows: str) -> None:
    """Put back, as superseded, the rows of a retry that newer ones have outdated."""
    if session.execute(f"FROM {rows} LIMIT 1"):
        rows = f"(SELECT *, []::VARCHAR[] AS {RULES} FROM {rows})"
        _store(session, so_far.book.namespace, table, rows, so_far.options.run_id, "now()")


def _split(
    session: Session,
    namespace: Namespace,
    prepared: writing.Prepared,
    entries: Sequence[Entry],
    measured: Measured,
) -> Split | None:
    """A rule that does not bind, or raises, is left for the gate."""
    table = prepared.table
    for column in prepared.columns:
        if fold(column.name) in _OWN_COLUMNS:
            raise InvalidData(
                f"Quarantine reserves the name {column.name!r}. Rename it in {table}."
            )
    inward = [e for e in entries if isinstance(e.kind, RowKind) and e.kind.parent == table]
    try:
        conditions = {
            entry.name: _among_returned(session, prepared, entry, measured)
            if isinstance(entry.kind, FunctionKind)
            else _condition(session, namespace, prepared, entry)
            for entry in entries
            if entry not in inward
        }
        marks = [f"CASE WHEN {c} THEN {literal(name)} END" for name, c in conditions.items() if c]
        names = f"list_filter([{', '.join(marks)}]::VARCHAR[], lambda rule: rule IS NOT NULL)"
        source = f"{prepared.rows} AS {identifier(table.name)}"
        marked, n_rows = session.keep(f"SELECT *, {names} AS {RULES} FROM {source}", "marked")
        if inward:
            _mark_orphans(session, namespace, prepared, inward, marked)
    except (duckdb.DataError, duckdb.InvalidInputException) as error:
        shown = all(entry.record.policy.sample != 0 for entry in entries)
        raise QueryFailed(
            f"A quarantine rule of {table} ({', '.join(entry.name for entry in entries)}) raised "
            f"an error, so nothing was written: "
            f"{session.database.explain(error, show_values=shown)}"
        ) from None
    bad = f"(FROM {marked} WHERE len({RULES}) > 0)"
    if (n_bad := session.value(f"SELECT count(*) FROM {bad}")) == 0:
        return None
    by_check = {entry.name: _set_aside_by(entry, bad) for entry in entries}
    return Split(Rows(_good(marked), n_rows - n_bad), Rows(bad, n_bad), by_check)


def _store(
    session: Session,
    namespace: Namespace,
    table: TableName,
    bad: str,
    run_id: str | None,
    superseded: str = "NULL",
) -> None:
    target = quarantine_of(table)
    existing = describe(session, session.table(target)) if target in namespace.tables else None
    held = {fold(column.name): column for column in existing or ()}
    values = ", ".join(
        f"CAST({name} AS VARCHAR) AS {name}"
        if _clash(session, held.get(fold(column.name)), session.table(target), column, bad)
        else name
        for column in describe(session, bad)
        for name in [identifier(column.name)]
    )
    query = Query(
        f"SELECT {values}, CAST(? AS VARCHAR) AS {RUN}, now() AS {TIME}, "
        f"CAST(? AS VARCHAR) AS {TABLE}, CAST({superseded} AS TIMESTAMPTZ) AS {SUPERSEDED} "
        f"FROM {bad}",
        [run_id, owner_text(table)],
    )
    with writing.stage_query(session, query, target) as batch:
        options = WriteOptions(mode="append", on_schema_change="follow")
        writing.apply(session, writing.prepare(session, target, existing, batch, options))


def take_back(
    session: Session,
    namespace: Namespace,
    table: TableName,
    fix: Mapping[str, str],
    where: str | None,
) -> Query:
    """Remove waiting rows from quarantine, and give them as a source with the fixes applied."""
    if quarantine_of(table) not in namespace.tables:
        raise ConfigError(f"No row of {table} has been quarantined.")
    require_expressions(namespace, fix, where)
    source = session.table(quarantine_of(table))
    columns = describe(session, source)
    waits = is_waiting(table, columns)
    chosen = f"{waits} AND ({where or 'true'}\n)"
    own = (column.name for column in columns if column.name in _OWN_COLUMNS)
    fixes = ", ".join(f"({sql}\n) AS {identifier(column)}" for column, sql in fix.items())
    fixed = f"* EXCLUDE ({identifiers(own)}){f' REPLACE ({fixes})' if fix else ''}"
    row_id = unique_name("row")
    has_row_ids = all(fold(column.name) != "rowid" for column in columns)
    with session.users_names():
        select = f"SELECT {fixed}, rowid AS {row_id} FROM {source} WHERE {chosen}"
        rows, n_rows = session.keep(select, "taken")
        taken = f"{waits} AND rowid IN (SELECT {row_id} FROM {rows})" if has_row_ids else chosen
        if session.value(f"DELETE FROM {source} WHERE {taken}") != n_rows:
            raise InvalidData(f"where={where!r} picks other rows each time. Use a stable filter.")
    left_out = [row_id, *_lost_columns(session, table, rows, row_id)]
    return Query(f"SELECT * EXCLUDE ({identifiers(left_out)}) FROM {rows}")


def _clash(session: Session, old: Column | None, old_rows: str, new: Column, new_rows: str) -> bool:
    """Whether a column has changed its type so that only text can hold all its values."""
    if old is None or old.type == new.type:
        return False
    before, after = Type.parse(session, old.type), Type.parse(session, new.type)
    for rows, source, target in ((new_rows, after, before), (old_rows, before, after)):
        lost = changed(identifier(new.name), source, target)
        if not (lost and session.execute(f"SELECT 1 FROM {rows} WHERE {lost} LIMIT 1")):
            return False
    return True


def require_expressions(namespace: Namespace, fix: Mapping[str, str], where: str | None) -> None:
    if not isinstance(fix, Mapping) or not all(
        isinstance(text, str) for text in (*fix, *fix.values(), where or "")
    ):
        raise ConfigError("`where` and the values of `fix` are SQL, as in fix={'n': 'abs(n)'}.")
    try:
        for sql in (*fix.values(), where or "true"):
            side_effects.require_reading(sql, namespace, "A `fix` or a `where`")
            syntax.parse_expression(sql)
    except InvalidRule as error:
        raise ConfigError(str(error)) from None


def _lost_columns(session: Session, table: TableName, rows: str, row_id: str) -> list[str]:
    """The columns that the table has dropped since, and which a retry must not bring back."""
    kept = {row_id, *(fold(column.name) for column in describe(session, session.table(table)))}
    lost = [column.name for column in describe(session, rows) if fold(column.name) not in kept]
    for name in lost:
        if session.value(f"SELECT count({identifier(name)}) FROM {rows}"):
            raise InvalidData(
                f"The quarantined rows have values in {name!r}, which {table} no longer has. Add "
                f"the column again, or discard them with fix={{{name!r}: 'NULL'}}."
            )
    return lost


def _unless_marked(columns: Sequence[Column]) -> str:
    return f" AND {SUPERSEDED} IS NULL" if any(c.name == SUPERSEDED for c in columns) else ""


def owner_text(table: TableName) -> str:
    """`a__b.c` and `a.b__c` share a quarantine table, so each row says whose it is."""
    return ".".join(table.folded)


def _good(marked: str) -> str:
    return f"(SELECT * EXCLUDE ({RULES}) FROM {marked} WHERE len({RULES}) = 0)"


def _kind(entry: Entry) -> RowKind:
    assert isinstance(entry.kind, RowKind)  # no other view's policy can be to quarantine
    return entry.kind


def _set_aside_by(entry: Entry, bad: str) -> str:
    shown = _kind(entry).listing if "listing" in entry.kind.spec else f"* EXCLUDE ({RULES})"
    return f"SELECT {shown} FROM {bad} WHERE list_contains({RULES}, {literal(entry.name)})"


def _mark_orphans(
    session: Session,
    namespace: Namespace,
    prepared: writing.Prepared,
    entries: Sequence[Entry],
    marked: str,
) -> None:
    """A quarantined row can't be a parent, so its children follow it, and then theirs."""
    table, good, parents = prepared.table, _good(marked), f"temp.main.{unique_name('parents')}"
    for _ in range(_MAX_GENERATIONS):
        goes = writing.narrow(session, prepared, good, prepared.n_rows).replaces
        session.execute(
            f"CREATE OR REPLACE TEMP VIEW {parents} AS FROM {session.table(table)} "
            f"WHERE ({goes or 'false'}) IS NOT TRUE UNION ALL FROM {good}"
        )
        n_marked = 0
        for entry in entries:
            if orphaned := _condition(session, namespace, prepared, entry, parents):
                n_marked += session.value(
                    f"UPDATE {marked} AS {identifier(table.name)} "
                    f"SET {RULES} = list_append({RULES}, $1) "
                    f"WHERE NOT list_contains({RULES}, $1) AND {orphaned}",
                    [entry.name],
                )
        if not n_marked:
            return


def _condition(
    session: Session,
    namespace: Namespace,
    prepared: writing.Prepared,
    entry: Entry,
    parents: str | None = None,
) -> str | None:
    """True for a row of the batch that breaks the rule. None if the rule does not bind."""
    table = prepared.table
    select = f"SELECT {_kind(entry).failing(parents)}"
    broken = qualify(select, namespace, (table.schema, "main")).removeprefix("SELECT ")
    # TRY lets a row that raises go on to the gate, which reports it. It takes no subquery.
    for condition in (f"TRY({broken})", broken):
        with suppress(duckdb.BinderException, duckdb.CatalogException):
            source = f"{prepared.rows} AS {identifier(table.name)}"
            describe(session, f"(FROM {source} WHERE {condition})")
            return condition
    return None


def _among_returned(
    session: Session, prepared: writing.Prepared, entry: Entry, measured: Measured
) -> str | None:
    """True for a row of the batch that a function has returned. It then judges the rest again."""
    rows = functions.measure(session, entry, prepared.rows, measured).rows
    if rows is None or not len(rows):
        return None
    returned, table = functions.as_table(session, rows), identifier(prepared.table.name)
    names = set(map(fold, rows.column_names))
    blurred = FLOATS if entry.kind.spec["takes"] == "pandas" else ()  # it gives NaN back as NULL
    same = " AND ".join(
        f"TRY_CAST({_RETURNED}.{name} AS {column.type}) IS NOT DISTINCT FROM "
        + (
            f"nullif({table}.{name}, 'nan')"
            if column.type.lower() in blurred
            else f"{table}.{name}"
        )
        for column in prepared.columns
        if fold(column.name) in names
        for name in [identifier(column.name)]
    )
    return f"EXISTS (FROM {returned} AS {_RETURNED} WHERE {same})" if same else None
