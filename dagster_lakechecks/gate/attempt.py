"""One pass of a gated transaction: its writes, and what they did."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from dagster_lakechecks import writing
from dagster_lakechecks.catalog import snapshots
from dagster_lakechecks.catalog.database import Parameters, Session
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.checking.change import Batches, Load
from dagster_lakechecks.gate.steps import load_ids, quarantine, statement
from dagster_lakechecks.gate.steps.tracking import Tracker
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import CommitOptions, WriteOptions
from dagster_lakechecks.model.policy import exceeds
from dagster_lakechecks.model.result import TableWrite
from dagster_lakechecks.rulebook import editing
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.rulebook.editing import Declaration
from dagster_lakechecks.rulebook.records import RULES_TABLE
from dagster_lakechecks.sql import side_effects
from dagster_lakechecks.writing import alterations


class Attempt:
    """An open transaction. Whatever goes wrong, it is rolled back and a new one is made."""

    def __init__(self, session: Session, options: CommitOptions) -> None:
        self.session = session
        self.options = options
        self.base = session.begin()
        self.seconds = 0.0
        """The time spent on the checks' behalf so far."""
        with self.timed():
            self.book = Rulebook.committed(session, self.base)
            self.table_ids = snapshots.table_ids(session.database, self.base)
            """Of the committed tables, by their present names."""
        self._committed_tables = self.book.namespace.tables
        self.writes: list[TableWrite] = []
        """Under the tables' present names. A name that was dropped or renamed has a write too."""
        self.write_options: dict[TableName, list[WriteOptions]] = {}
        self.edited: set[str] = set()
        """The folded names of the checks that were asked for, stored or changed."""
        self.rules_changed = False
        self.unbound: list[tuple[Entry, str]] = []
        """Declared rules that could not be stored, and why."""
        self.set_aside: dict[str, str] = {}
        self.refusals: list[str] = []
        """Reasons to reject that are not the failure of a check."""
        self.why_everything: str | None = None
        self._declarations: list[Declaration] = []
        self._trackers: dict[TableName, Tracker] = {}
        self._batches: dict[TableName, Batches] = {}

    @property
    def written(self) -> set[TableName]:
        """Every table that has changed, the library's own too. Some may be gone."""
        return set(self._trackers)

    @property
    def loaded(self) -> list[TableName]:
        """The tables that the user's writes and statements went to."""
        return list(dict.fromkeys(w.table for w in self.writes if not w.already_loaded))

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started

    def has_landed(self, table: TableName, options: WriteOptions) -> bool:
        if options.load_id is None or load_ids.LOADS_TABLE not in self.book.namespace.tables:
            return False
        return load_ids.has_landed(self.session, self.base, table, options.load_id)

    def write(self, table: TableName, batch: writing.Batch, options: WriteOptions) -> None:
        session = self.session
        if table in self.book.namespace.views:
            raise ConfigError(f"{table} is a view. Write to a table, or drop the view first.")
        if self.has_landed(table, options):
            self.writes.append(
                TableWrite(table, options.mode, 0, load_id=options.load_id, already_loaded=True)
            )
            return
        if options.checks is not None:
            self._declarations.append(Declaration(table, options.checks, options.origin))
        exists = table in self.book.namespace.tables
        existing = describe(session, session.table(table)) if exists else None
        prepared = writing.prepare(session, table, existing, batch, options)
        with self.timed():
            self._note_table(table)
            entries = editing.declare(self.book, self._declarations).concerning({table})
        split = self._quarantine(prepared, entries, options)
        if split:
            prepared = writing.narrow(session, prepared, split.good.relation, split.good.count)
        by_load = options.effective_scope == "load"
        with self.timed():
            self._tracker(table).before_write(prepared, bool(entries), by_load)
        n_removed = writing.apply(session, prepared)
        if options.load_id is not None:
            load_ids.record(session, self.base, table, options.load_id)
            self._changed_aside(load_ids.LOADS_TABLE)
        earlier = self._batches.get(table, Batches(0, None))
        day = options.business_date or earlier.business_date
        self._batches[table] = Batches(earlier.n_rows + batch.n_rows, day)
        self.write_options.setdefault(table, []).append(options)
        self.writes.append(
            TableWrite(
                table,
                options.mode,
                prepared.n_rows,
                rows_removed=n_removed,
                rows_quarantined=split.bad.count if split else 0,
                schema_changes=prepared.schema_changes,
                load_id=options.load_id,
                business_date=str(options.business_date) if options.business_date else None,
            )
        )

    def take_from_quarantine(
        self, table: TableName, fix: Mapping[str, str], where: str | None, options: WriteOptions
    ) -> None:
        if quarantine.table_for(table) not in self.book.namespace.tables:
            raise ConfigError(f"No row of {table} has been quarantined.")
        for sql in (*(fix.values() if isinstance(fix, Mapping) else ()), where):
            side_effects.require_reading(str(sql), self.book.namespace, "A `fix` or a `where`")
        query = quarantine.take_back(self.session, table, fix, where)
        self._changed_aside(quarantine.table_for(table))
        self.write(table, writing.stage_query(self.session, query, table), options)
        # These rows were counted when their load arrived, so rules about loads leave them out.
        del self._batches[table]
        self.writes[-1] = replace(self.writes[-1], mode="retry")

    def sql(self, sql: str, parameters: Parameters) -> pa.Table:
        effect = statement.run(self.session, self.book.namespace, sql, parameters)
        for table, new_name in effect.gone.items():
            self._give_up_name(table, new_name)
        for table, n_rows in effect.written.items():
            self._changed_by_sql(table, n_rows)
        if effect.redefined:
            self._require_no_shadow()
            self.why_everything = "a SQL statement may have changed any table"
        if effect.redefined or RULES_TABLE in effect.written:
            self.book = Rulebook.read(self.session, self.base)
        return effect.result

    def edit_rules(self, edit: Callable[[Rulebook], Rulebook]) -> list[tuple[Entry, str]]:
        """Store an edit of the book. Gives the rules that did not bind, and why."""
        wanted = edit(self.book)
        if not editing.differs(self.book, wanted):
            return []
        unbound = editing.store(self.session, self.book, wanted)
        self.edited |= {key for key, entry in wanted.entries.items() if not entry.stored}
        for entry in wanted:
            if not entry.stored:
                alterations.note_altered(self.session, entry.view)
        self.rules_changed = True
        self._changed_aside(RULES_TABLE)
        self.book = Rulebook.read(self.session, self.base)
        return [(wanted.entries[key], why) for key, why in unbound.items()]

    def finish(self) -> Load:
        """Store the declared rules, now that all their tables are there, and sum up."""
        by_sql = {write.table for write in self.writes if write.mode == "sql"}
        for table in by_sql & self.book.namespace.tables:
            writing.settle_pending_rows(self.session, table)
        with self.timed():
            self.unbound = self.edit_rules(lambda book: editing.declare(book, self._declarations))
            changes = {table: tracker.finish() for table, tracker in self._trackers.items()}
        return Load(self.base, changes, self._batches, self.why_everything, is_write=True)

    def _quarantine(
        self, prepared: writing.Prepared, entries: list[Entry], options: WriteOptions
    ) -> quarantine.Split | None:
        table = prepared.table
        own = [e for e in entries if e.owner == table and e.record.policy.action == "quarantine"]
        own = [e for e in own if not side_effects.writers(e.sql or "", self.book.namespace)]
        if not own or options.action or self.options.action:
            return None
        split = quarantine.split(self.session, self.book.namespace, prepared, own)
        if split is None:
            return None
        for entry in own:
            parts = filter(None, (self.set_aside.get(entry.name), split.broke(entry)))
            self.set_aside[entry.name] = " UNION ALL BY NAME ".join(parts)
        if exceeds(split.bad.count, prepared.n_rows, options.max_quarantine):
            self.refusals.append(
                f"{split.bad.count:,} of the {prepared.n_rows:,} rows for {table} would be "
                f"quarantined, which is more than max_quarantine={options.max_quarantine!r}."
            )
        run_id = (self.options.dagster or {}).get("run_id")
        quarantine.store(self.session, self.book.namespace, table, split.bad, run_id)
        self._changed_aside(quarantine.table_for(table))
        return split

    def _changed_by_sql(self, table: TableName, n_rows: int) -> None:
        self._tracker(table).lose_track(f"a SQL statement changed {table}")
        self.writes.append(TableWrite(table, "sql", n_rows))

    def _give_up_name(self, table: TableName, new_name: TableName | None) -> None:
        """The writes so far follow their table to its new name, or are dropped with it."""
        self._trackers.pop(table, None)
        options = self.write_options.pop(table, [])
        if new_name:
            if table in self.table_ids:
                self.table_ids[new_name] = self.table_ids.pop(table)
            self.write_options[new_name] = options
            self.writes = [
                replace(w, table=new_name) if w.table == table else w for w in self.writes
            ]
        self.writes = [write for write in self.writes if write.table != table]
        if table in self._committed_tables:
            self._changed_by_sql(table, 0)

    def _changed_aside(self, table: TableName) -> None:
        """A check may read the library's own tables too."""
        self._note_table(table)
        self._tracker(table).lose_track(f"{table} has changed")

    def _note_table(self, table: TableName) -> None:
        namespace = self.book.namespace
        if table not in namespace.tables:
            self.book = self.book.in_namespace(
                replace(namespace, tables=namespace.tables | {table})
            )

    def _tracker(self, table: TableName) -> Tracker:
        return self._trackers.setdefault(
            table, Tracker(self.session, table, self.table_ids.get(table))
        )

    def _require_no_shadow(self) -> None:
        temporary = self.session.execute(
            "SELECT table_name FROM duckdb_tables() WHERE temporary UNION ALL "
            "SELECT view_name FROM duckdb_views() WHERE database_name = 'temp' UNION ALL "
            "SELECT function_name FROM duckdb_functions() WHERE database_name = 'temp'"
        )
        for (name,) in temporary:
            if not name.startswith("_lakechecks_"):
                raise ConfigError(
                    f"The temporary {name!r} could stand in for a table of the lake inside a "
                    "check. Use a CTE, or a table in the lake."
                )
