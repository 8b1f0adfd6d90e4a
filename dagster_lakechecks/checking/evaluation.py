"""Evaluating checks within a transaction, one result for each whatever happens to the others."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache

import duckdb

from dagster_lakechecks.catalog import row_counts
from dagster_lakechecks.catalog.database import Session, is_outage
from dagster_lakechecks.catalog.key_index import KeyIndex
from dagster_lakechecks.checking import functions, partitions
from dagster_lakechecks.checking.change import Load, Rows
from dagster_lakechecks.checking.incremental.counting import Count, Counter
from dagster_lakechecks.checking.incremental.totals import Answer, Totals
from dagster_lakechecks.checking.samples import take_sample
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.checking.stamps import Chain
from dagster_lakechecks.checking.verdict import Terms, judge
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import DEFAULT_CHECKS_SCHEMA, TableName
from dagster_lakechecks.model.options import GateOptions
from dagster_lakechecks.model.result import IN_PYTHON, CheckResult, Status
from dagster_lakechecks.rulebook.book import Entry, Rulebook, read_own
from dagster_lakechecks.rulebook.editing import require_real_columns, why_unbound
from dagster_lakechecks.rules.kinds._kind import EvaluatedKind, Evidence, FunctionKind, MetricKind
from dagster_lakechecks.sql import side_effects
from dagster_lakechecks.sql.quoting import identifier

_SHORT_CUT_FAILED = "checking it in parts raised an error"
_ABOUT_THE_LOAD = "it is about the load"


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
        self._scans = Scans(session, KeyIndex(session, load.base_snapshot, load.steady_ids))
        self.totals = Totals(self._scans, load, self._chain)
        self._counter = Counter(self._scans, book.namespace, load, self._chain, self.totals)
        self._table_rows = cache(self._count_table)

    def expect(self, entries: Sequence[Entry]) -> None:
        if self._options.check_timeout is None:  # else one's time would count against another
            self._counter.expect(e for e in entries if e.name not in self._setbacks.plain)

    def result(self, entry: Entry, terms: Terms, set_aside: str | None = None) -> CheckResult:
        """`set_aside` is a SELECT of the rows that the check has quarantined."""
        result, policy = blank_result(entry), entry.record.policy
        entry = entry.as_query(self._namespace)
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
                    _time_limit(
                        self._session, self._options.check_timeout, self._scans.index.seconds
                    ),
                ):
                    if isinstance(entry.kind, EvaluatedKind):
                        return judge(self._evaluated(result, entry.kind), policy, terms)
                    if isinstance(entry.kind, FunctionKind):
                        return self._of_function(result, entry, terms, set_aside)
                    if isinstance(entry.kind, MetricKind) and entry.kind.is_about_loads:
                        return judge(self._of_partitions(result, entry, entry.kind), policy, terms)
                    return self._of_view(result, entry, terms, set_aside)
            except (duckdb.Error, TimeoutError) as error:
                result = replace(result, status="errored", note=self._setback(entry, error))
        return judge(result, policy, terms)

    def _evaluated(self, result: CheckResult, kind: EvaluatedKind) -> CheckResult:
        n_rows, day = self._load.batches.get(kind.table, (None, None))
        found = kind.evaluate(
            Evidence(
                lambda: self._session.connection.sql(self._scans.rows(kind.table)),
                n_rows,
                day,
                self._load.sizes.get(kind.table, []),
                self._chain.earlier_sizes(kind.table),
            )
        )
        status: Status = (
            "skipped" if found.broken is None else "failed" if found.broken else "passed"
        )
        result = replace(result, status=status, value=found.value, note=found.note)
        if kind.is_about_loads:
            return replace(result, scope="load", n_checked=n_rows, why_full=_ABOUT_THE_LOAD)
        return replace(result, n_checked=self._table_rows(kind.table), why_full="it has no view")

    def _of_partitions(self, result: CheckResult, entry: Entry, kind: MetricKind) -> CheckResult:
        session, load = self._session, self._load
        result = replace(result, scope="load", why_full=_ABOUT_THE_LOAD)
        try:
            if kind.table not in self._namespace.tables and kind.table in load.batches:
                raise ConfigError(f"{kind.table} was renamed or dropped, so it can't be judged.")
            if kind.table not in self._namespace.tables or not partitions.are_judged(load, kind):
                why = f"It judges the loads of {kind.table}, not the table."
                return replace(result, status="skipped", note=why)
            require_real_columns(session, entry)
            every, wrong = partitions.metrics(self._scans, self._namespace, load, kind)
        except ConfigError as error:
            return replace(result, status="errored", note=str(error))
        n_shown = self._options.rows_shown(entry.record.policy)
        n_metrics, value = session.execute(
            f"SELECT count(*), TRY_CAST(any_value({kind.value}) AS DOUBLE) {every}"
        )[0]
        is_shown = n_metrics == 1 and value is not None and (n_shown or not kind.shows_value)
        measured = "groups" if kind.groups_by else "partitions"
        if n_fail := session.value(f"SELECT count(*) {wrong}"):
            self.failing_rows[entry.name] = wrong
        note = f"Out of bounds: {n_fail:,} of {n_metrics:,} {measured}."
        return replace(
            result,
            n_fail=n_fail,
            n_new=n_fail,
            n_checked=load.batches.get(kind.table, [None])[0],
            value=value if is_shown and math.isfinite(value) else None,
            sample=take_sample(session, wrong, n_shown),
            note=note if n_fail and n_metrics > 1 else None,
        )

    def _of_function(
        self, result: CheckResult, entry: Entry, terms: Terms, set_aside: str | None
    ) -> CheckResult:
        session, table, policy = self._session, entry.kind.table, entry.record.policy
        result = replace(result, scope="load", why_full=_ABOUT_THE_LOAD)
        change = self._load.changes.get(table) if self._load.is_write else None
        is_offered = table in self._load.batches
        if is_offered and table not in self._namespace.tables:
            why = f"{table} was renamed or dropped, so its rows can't be judged."
            return judge(replace(result, status="errored", note=why), policy, terms)
        brings_nothing = change is None or (change.added and not change.added.count)
        if not change or table not in self._namespace.tables or (brings_nothing and not is_offered):
            why = f"It judges the loads of {table} that declare it, not the table."
            return judge(replace(result, status="skipped", note=why), policy, terms)
        # If we can't tell which rows are the load's own, any row may be one.
        rows = change.added or Rows(f"({self._scans.rows(table)})", self._table_rows(table) or 0)
        found = functions.measure(session, entry, rows.relation, self._load.measured)
        n_shown, note = self._options.rows_shown(policy), found.note
        if found.quotes_values and not n_shown:
            note = f"{str(note).partition(':')[0]} (its text is withheld, because sample=0)"
        n_fail = None if found.broken else 0
        if found.rows is not None and (n_fail := len(found.rows)):
            self.failing_rows[entry.name] = f"FROM {functions.as_table(session, found.rows)}"
        result = replace(
            result,
            status="errored" if found.is_error else "failed" if n_fail is None else "passed",
            n_fail=n_fail,
            n_new=n_fail,
            n_checked=rows.count,
            n_quarantined=self._counter.n_rows(set_aside),
            note=note,
            fingerprint=IN_PYTHON,
        )
        if shown := self.failing_rows.get(entry.name, set_aside):
            result = replace(result, sample=take_sample(session, shown, n_shown))
        return judge(result, policy, terms)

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
            n_quarantined=self._counter.n_rows(set_aside),
        )
        n_shown = self._options.rows_shown(policy)
        result = judge(replace(result, value=self._metric(entry, n_shown, count)), policy, terms)
        if result.ok:
            return result
        own = count.new_rows if count.n_new else None
        rows = own if result.scope == "load" else count.all_rows if count.n_fail else None
        if kept := [f"FROM ({select})" for select in (rows, set_aside) if select]:
            self.failing_rows[entry.name] = " UNION ALL BY NAME ".join(kept)
        # Finding examples of old failures could cost the scan that the short cut has just saved.
        may_scan = result.rejects or count.method == "full"
        shown = own or set_aside or count.examples or (rows if may_scan else None)
        return replace(result, sample=take_sample(session, shown, n_shown)) if shown else result

    def _in_scope(
        self, result: CheckResult, entry: Entry, count: Count, terms: Terms
    ) -> CheckResult:
        change = self._load.changes.get(entry.owner) if entry.owner else None
        # A share of a view's rows is of all of them, since a load brings the view none of its own.
        of_view = entry.owner in self._namespace.views and entry.record.policy.has_tolerance
        about_table = of_view or (isinstance(entry.kind, MetricKind) and entry.kind.is_about_table)
        if terms.scope == "load" and count.n_new is not None and not about_table:
            n_checked = change.added.count if change and change.added else 0
            return replace(result, scope="load", n_checked=n_checked)
        if terms.scope == "load":
            result = replace(
                result,
                note="Judged on the whole table, since we can't tell which failures a load caused.",
            )
        is_counted = of_view or entry.owner in self._namespace.tables
        return replace(result, n_checked=self._table_rows(entry.owner) if is_counted else None)

    def _count_table(self, table: TableName) -> int | None:
        if not self._namespace.lookup(table):
            return None
        change = self._load.changes.get(table)
        if self._load.is_write and table in self._namespace.tables:
            if change is None:
                return row_counts.committed(self._session, self._table_ids[table])
            if change.n_rows is not None:
                return change.n_rows
        return int(self._session.value(f"SELECT count(*) FROM {self._session.table(table)}"))

    def _metric(self, entry: Entry, n_shown: int, count: Count) -> float | None:
        kind = entry.kind
        if (
            not isinstance(kind, MetricKind)
            or kind.groups_by
            or (n_shown == 0 and kind.shows_value)
        ):
            return None
        sql, reading = read_own(kind.metric(), kind.table, self._namespace)
        answer = self._counter.over_totals(reading, entry) if count.examples else None
        sql = answer.select if isinstance(answer, Answer) else self._scans.query(reading, sql)
        value = self._session.value(f"SELECT TRY_CAST(value AS DOUBLE) FROM ({sql})")
        return value if value is not None and math.isfinite(value) else None

    def _setback(self, entry: Entry, error: duckdb.Error | TimeoutError) -> str:
        """Why the check errored. Raises `Aborted` if the transaction did not survive."""
        if self._session.database.works_around(error):
            raise Aborted(f"{entry.name}.") from None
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
        raise Aborted(f"{entry.name}: {why}") from None


def blank_result(entry: Entry) -> CheckResult:
    schema = entry.schema if entry.schema == DEFAULT_CHECKS_SCHEMA else identifier(entry.schema)
    view = f"SELECT * FROM {schema}.{identifier(entry.name)}"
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
def _time_limit(
    session: Session, seconds: float | None, excused: Callable[[], float]
) -> Iterator[None]:
    """`excused` gives the seconds that don't count, since building an index decides no verdict."""
    if seconds is None:
        yield
        return
    done, end = threading.Event(), time.monotonic() - excused() + seconds

    def watch() -> None:
        while not done.wait(max(end + excused() - time.monotonic(), 0.02)):
            if time.monotonic() >= end + excused():
                session.connection.interrupt()  # it is lost between two statements, so repeat it

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except duckdb.InterruptException:
        raise TimeoutError from None
    finally:
        done.set()
        watcher.join()
