"""Evaluating checks within a transaction, one result for each whatever happens to the others."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache

import duckdb

from dagster_lakechecks.catalog import row_counts
from dagster_lakechecks.catalog.database import Session, is_outage
from dagster_lakechecks.checking.change import Load
from dagster_lakechecks.checking.incremental.counting import Count, Counter
from dagster_lakechecks.checking.samples import take_sample
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.checking.stamps import Chain
from dagster_lakechecks.checking.verdict import Terms, judge
from dagster_lakechecks.model.names import CHECKS_SCHEMA, TableName
from dagster_lakechecks.model.options import GateOptions
from dagster_lakechecks.model.result import CheckResult, Status
from dagster_lakechecks.rulebook.book import Entry, Rulebook, read_check
from dagster_lakechecks.rulebook.editing import require_real_columns, why_unbound
from dagster_lakechecks.rules.kinds._kind import EvaluatedKind, Evidence, FigureKind
from dagster_lakechecks.sql import side_effects
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.sql.reading import qualify

_SHORT_CUT_FAILED = "checking it in parts raised an error"


class Aborted(Exception):
    """A check's error ended the transaction. DuckDB has no savepoints, so all must be redone."""


@dataclass
class Setbacks:
    """What earlier passes learned about checks that abort a transaction, by name."""

    plain: set[str] = field(default_factory=set)
    errors: dict[str, str] = field(default_factory=dict)


class Evaluator:
    def __init__(
        self,
        session: Session,
        book: Rulebook,
        load: Load,
        options: GateOptions,
        setbacks: Setbacks,
        why_full: str | None = None,
    ) -> None:
        self.failing_rows: dict[str, str] = {}
        """For each failed check, a SELECT of the rows that it was judged by."""
        self._session = session
        self._namespace, self._table_ids = book.namespace, book.table_ids
        self._load = load
        self._options = options
        self._setbacks = setbacks
        self._why_full = why_full or ("force_full is set" if options.force_full else None)
        self._chain = Chain(session.database, load.base_snapshot, book.table_ids)
        self._scans = Scans(session)
        self._counter = Counter(self._scans, load, self._chain)
        self._table_rows = cache(self._count_table)

    def result(self, entry: Entry, terms: Terms, set_aside: str | None = None) -> CheckResult:
        """`set_aside` is a SELECT of the rows that the check has quarantined."""
        result, policy = blank_result(entry), entry.record.policy
        if entry.record.unsupported:
            result = replace(result, status="unsupported", note=entry.record.unsupported)
        elif entry.name in self._setbacks.errors:
            result = replace(result, status="errored", note=self._setbacks.errors[entry.name])
        elif entry.reading.irregular and (
            why := side_effects.why_writing(str(entry.sql), self._namespace)
        ):
            result = replace(result, status="errored", note=f"It was not run, because it {why}")
        else:
            try:
                with (
                    self._scans.guarding(entry),
                    _time_limit(self._session, self._options.check_timeout),
                ):
                    if isinstance(entry.kind, EvaluatedKind):
                        return judge(self._evaluated(result, entry.kind), policy, terms)
                    return self._of_view(result, entry, terms, set_aside)
            except (duckdb.Error, TimeoutError) as error:
                result = replace(result, status="errored", note=self._setback(entry, error))
        return judge(result, policy, terms)

    def _evaluated(self, result: CheckResult, kind: EvaluatedKind) -> CheckResult:
        n_rows, day = self._load.batches.get(kind.table, (None, None))
        sizes = self._chain.earlier_batch_sizes(kind.table)
        found = kind.evaluate(
            Evidence(
                lambda: self._session.connection.sql(self._scans.rows(kind.table)),
                n_rows,
                day,
                sizes,
            )
        )
        status: Status = (
            "skipped" if found.broken is None else "failed" if found.broken else "passed"
        )
        result = replace(result, status=status, value=found.value, note=found.note)
        if kind.is_about_loads:
            return replace(result, scope="load", n_checked=n_rows, why_full="it is about the load")
        return replace(result, n_checked=self._table_rows(kind.table), why_full="it has no view")

    def _of_view(
        self, result: CheckResult, entry: Entry, terms: Terms, set_aside: str | None
    ) -> CheckResult:
        session, policy = self._session, entry.record.policy
        require_real_columns(session, entry)
        if entry.name in self._setbacks.plain:
            count = self._counter.plainly(entry, _SHORT_CUT_FAILED)
        else:
            count = self._counter.count(entry, self._why_full)
        result = replace(
            self._in_scope(result, entry, count, terms),
            n_fail=count.n_fail,
            n_new=count.n_new,
            method=count.method,
            why_full=count.why_full,
            n_quarantined=session.value(f"SELECT count(*) FROM ({set_aside})") if set_aside else 0,
        )
        n_shown = self._options.rows_shown(policy)
        result = judge(replace(result, value=self._figure(entry, n_shown)), policy, terms)
        if result.ok:
            return result
        own = count.new_rows if count.n_new else None
        rows = own if result.scope == "load" else count.all_rows if count.n_fail else None
        if kept := [f"FROM ({select})" for select in (rows, set_aside) if select]:
            self.failing_rows[entry.name] = " UNION ALL BY NAME ".join(kept)
        # Finding examples of old failures could cost the scan that the short cut has just saved.
        shown = own or set_aside or (rows if result.rejects or count.method == "full" else None)
        return replace(result, sample=take_sample(session, shown, n_shown)) if shown else result

    def _in_scope(
        self, result: CheckResult, entry: Entry, count: Count, terms: Terms
    ) -> CheckResult:
        change = self._load.changes.get(entry.owner) if entry.owner else None
        about_table = isinstance(entry.kind, FigureKind)
        if terms.scope == "load" and count.n_new is not None and not about_table:
            n_checked = change.added.count if change and change.added else 0
            return replace(result, scope="load", n_checked=n_checked)
        if terms.scope == "load":
            result = replace(
                result,
                note="Judged on the whole table, since we can't tell which failures a load caused.",
            )
        return replace(result, n_checked=self._table_rows(entry.owner))

    def _count_table(self, table: TableName | None) -> int | None:
        if table not in self._namespace.tables:
            return None
        change = self._load.changes.get(table)
        if self._load.is_write and not self._load.why_full:
            if change is None:
                return row_counts.count_rows(self._session.database, self._table_ids[table])
            if change.n_rows is not None:
                return change.n_rows
        return int(self._session.value(f"SELECT count(*) FROM {self._session.table(table)}"))

    def _figure(self, entry: Entry, n_shown: int) -> float | None:
        kind = entry.kind
        if not isinstance(kind, FigureKind) or (n_shown == 0 and kind.shows_value):
            return None
        sql = qualify(kind.figure(), self._namespace, (kind.table.schema, "main"))
        sql = self._scans.query(read_check(sql, self._namespace), sql)
        value = self._session.value(f"SELECT TRY_CAST(value AS DOUBLE) FROM ({sql})")
        return value if value is not None and math.isfinite(value) else None

    def _setback(self, entry: Entry, error: duckdb.Error | TimeoutError) -> str:
        """Why the check errored. Raises `Aborted` if the transaction did not survive."""
        if self._session.database.works_round(error):
            raise Aborted from None
        if is_outage(error) and self._load.is_write and not entry.reading.irregular:
            raise error  # no verdict on the data, so the load may be tried again
        if isinstance(error, TimeoutError):
            why = (
                f"It ran past its time limit of {self._options.check_timeout:g} s (check_timeout)."
            )
        else:
            why = why_unbound(self._session, entry, error)
        with suppress(duckdb.Error):
            self._session.execute("SELECT 1")
            return why
        if isinstance(error, TimeoutError) or entry.name in self._setbacks.plain:
            self._setbacks.errors[entry.name] = why
        self._setbacks.plain.add(entry.name)
        raise Aborted from None


def blank_result(entry: Entry) -> CheckResult:
    view = f"SELECT * FROM {CHECKS_SCHEMA}.{identifier(entry.name)}"
    return CheckResult(
        entry.name,
        "passed",
        label=entry.label,
        table=entry.owner,
        sql=entry.sql,
        query=view if entry.stored and entry.sql else entry.sql,
        fingerprint=entry.reading.fingerprint if entry.sql else None,
    )


@contextmanager
def _time_limit(session: Session, seconds: float | None) -> Iterator[None]:
    if seconds is None:
        yield
        return
    done = threading.Event()

    def watch() -> None:
        wait = seconds
        while not done.wait(wait):  # an interrupt between two statements is lost, so repeat it
            session.connection.interrupt()
            wait = 0.02

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except duckdb.InterruptException:
        raise TimeoutError from None
    finally:
        done.set()
        watcher.join()
