"""Which tables are sealed, and what the catalog must guard for them. See docs/guides/seals.md."""

from collections.abc import Callable, Iterator, Mapping

from dagster_lakechecks.catalog import row_counts, seals
from dagster_lakechecks.catalog.database import Database, Session
from dagster_lakechecks.catalog.tables import ensure_schema
from dagster_lakechecks.gate.effects import Effect, Step, Summary, Written
from dagster_lakechecks.model.names import INTERNAL_SCHEMA, TableName
from dagster_lakechecks.model.stamp import Guarded, Sealing
from dagster_lakechecks.rulebook.book import Rulebook, read_check
from dagster_lakechecks.rulebook.records import RULES_TABLE
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.quoting import qualified
from dagster_lakechecks.sql.reading import Reading

SEALS_TABLE = TableName(INTERNAL_SCHEMA, "seals")


def recorded(session: Session, namespace: Namespace) -> set[TableName]:
    """The tables that the lake's history leaves sealed."""
    if SEALS_TABLE not in namespace.tables:
        return set()
    rows = session.execute(f"SELECT table_schema, table_name FROM {session.table(SEALS_TABLE)}")
    return {TableName(*row) for row in rows}


def in_force(database: Database) -> set[TableName]:
    return {guard.sealed for guard in seals.enforced(database) or ()}


def is_due(database: Database, wishes: Mapping[TableName, bool]) -> bool:
    """Whether a commit with these wishes has a table to seal."""
    if not (wanted := {table for table, sealed in wishes.items() if sealed}):
        return False
    seals.require_triggers(database)
    return not wanted <= in_force(database)


def prepare(
    database: Database, wishes: Mapping[TableName, bool], read_book: Callable[[], Rulebook]
) -> None:
    """Under the lock, before the transaction begins."""
    if not is_due(database, wishes):
        return
    if (guarded := seals.enforced(database)) is None:
        seals.install(database)
    book = read_book()
    names = {name for table in wishes if wishes[table] for name in _guarded_for(book, table)}
    # Moving these into a file looks like a delete, so no other client could do it afterwards.
    for name in (names & book.table_ids.keys()) - {guard.name for guard in guarded or ()}:
        if row_counts.has_inlined_deletes(database, book.table_ids[name]):
            database.ask(
                "CALL ducklake_flush_inlined_data(?, schema_name => ?, table_name => ?)",
                [database.alias, name.schema, name.name],
            )


def require_known(table: TableName) -> Step:
    """A table that was dropped can still be unsealed."""

    def step(session: Session, so_far: Summary) -> list[Effect]:
        namespace = so_far.book.namespace
        is_left = not so_far.options.seals[table] and table in recorded(session, namespace)
        if not is_left and table not in namespace.views:
            namespace.require_table(table)
        return []

    return step


def settle(session: Session, so_far: Summary) -> Iterator[Effect]:
    """A last step. A seal that was removed by hand stays so until it is asked for again."""
    wishes, book = so_far.options.seals, so_far.book
    if not wishes and SEALS_TABLE not in book.namespace.tables:
        return
    before, guarded = recorded(session, book.namespace), seals.enforced(session.database)
    held = {guard.sealed for guard in guarded or ()}
    asked = {table for table, sealed in wishes.items() if sealed and book.namespace.lookup(table)}
    lifted = {table for table, sealed in wishes.items() if not sealed}
    wanted = {_present_name(so_far, table) for table in before - lifted} | asked
    working = {_present_name(so_far, table) for table in (before & held) - lifted} | asked
    guards = {Guarded(table, name) for table in working for name in _guarded_for(book, table)}
    sealing = Sealing(
        tuple(sorted(working - held, key=str)),
        tuple(sorted((before | held) - wanted, key=str)),
        None if guarded in (None, guards) else frozenset(guards),
    )
    if sealing.sealed or sealing.unsealed or wanted != before:
        _record(session, wanted)
        yield Written.aside(SEALS_TABLE)
    yield sealing


def _present_name(so_far: Summary, table: TableName) -> TableName:
    """A seal goes with a renamed table, unless another has taken its place."""
    namespace, table_id = so_far.book.namespace, so_far.book.table_ids.get(table)
    if namespace.lookup(table):
        return table
    names = (name for name, id_ in so_far.present_ids.items() if id_ == table_id)
    return next(filter(namespace.lookup, names), table)


def _guarded_for(book: Rulebook, table: TableName) -> Iterator[TableName]:
    """Its rules, all that says what they mean, and the tables whose loads they can stop."""
    yield from (table, RULES_TABLE, SEALS_TABLE)
    if table in book.namespace.views:
        beneath = read_check(f"FROM {qualified(book.namespace.alias, table)}", book.namespace)
        yield from (*beneath.tables, *_definitions(book, beneath))
    for entry in book:
        reading, gated = entry.reading, book.gated_by(entry)
        if entry.owner == table or (
            entry.owner in book.namespace.views and table in reading.tables
        ):
            yield entry.view
            yield from _definitions(book, reading)
            if entry.record.policy.effective_action != "flag":
                yield from reading.tables if gated is None else gated


def _definitions(book: Rulebook, reading: Reading) -> Iterator[TableName]:
    """The views and macros that it uses, and the names under which a new one would be used."""
    yield from (views := [name for name, meant in reading.lookups.items() if meant is not True])
    macros = [name for name, body in book.namespace.macros if body in reading.macros]
    for schema in {book.namespace.checks_schema, "main", *(n.schema for n in (*views, *macros))}:
        yield from (TableName(schema, f"{function}()") for function in reading.functions)


def _record(session: Session, tables: set[TableName]) -> None:
    name = session.table(SEALS_TABLE)
    ensure_schema(session, INTERNAL_SCHEMA)
    session.execute(f"CREATE TABLE IF NOT EXISTS {name} (table_schema VARCHAR, table_name VARCHAR)")
    session.execute(f"DELETE FROM {name}")
    rows = [table.to_json() for table in tables]
    session.execute(
        f"INSERT INTO {name} SELECT t[1], t[2] FROM unnest(?::VARCHAR[][]) u(t)", [rows]
    )
