"""What checking and committing give back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.policy import Action, Severity

Status = Literal["passed", "failed", "errored", "skipped", "unsupported"]
ReportStatus = Literal["passed", "warned", "failed", "unvalidated"]
Scope = Literal["table", "load"]
Method = Literal["full", "incremental", "carried"]
Cell = str | int | float | bool | None
WHOLE = "whole"
"""The series of the batches that name no partition."""
IN_PYTHON = "python"
"""The fingerprint of a rule that the lake does not hold."""


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check.

    Attributes:
        name, label, table: The check, its meaning in words, and the table that owns it.
        status: "passed"; "failed"; "errored" if it could not be evaluated; "skipped" if it does
            not apply now; or "unsupported" if this release can't evaluate it.
        severity: As judged, so "warn" also for a count between a rule's two tolerances.
        action: As judged, after overrides, tolerances and `strict`.
        scope: Whether the failures of the whole "table" counted, or only those of the "load".
        n_fail: The failures in the whole table: the rows that the check's view returns.
        n_new: Those of them that this load caused. None if that is unknown.
        n_checked: The rows of the table, or of the load in the "load" scope.
        n_loaded: The rows that the load offered to the check's table. None outside a load.
        n_quarantined: The rows that it sent to quarantine.
        value: The measured metric of a rule that has one: a rate, a mean, a lag in seconds.
        method: "full" if the whole view was read, "incremental" if only what the load changed,
            and "carried" if nothing had changed since the last count.
        why_full: Why the whole view had to be read.
        note: Why the check errored or was skipped, or what is special about its result.
        sample: A few failing rows, each as a mapping from column to value.
        sql: The view's SQL.
        query: SQL to paste into any DuckDB client to see the rows that fail in the lake.
        failures_path: The file in which `keep_failures` put all the failing rows.
        fingerprint: Identifies this version of the check.
        waiver: The reason, if the load waived this check's failure.

    Example:
        result = lake.run_checks()["positive"]
        assert (result.status, result.n_fail, result.n_checked) == ("passed", 0, 2)
    """

    name: str
    status: Status
    severity: Severity = "error"
    action: Action = "reject"
    label: str | None = None
    table: TableName | None = None
    scope: Scope = "table"
    n_fail: int | None = None
    n_new: int | None = None
    n_checked: int | None = None
    n_quarantined: int = 0
    value: float | None = None
    method: Method = "full"
    why_full: str | None = None
    note: str | None = None
    sample: tuple[Mapping[str, Cell], ...] = ()
    sql: str | None = None
    query: str | None = None
    failures_path: str | None = None
    fingerprint: str | None = None
    n_loaded: int | None = None
    waiver: str | None = None

    @property
    def n_older(self) -> int | None:
        """The failures that are not this load's. None if that is unknown."""
        return None if self.n_fail is None or self.n_new is None else self.n_fail - self.n_new

    @property
    def ok(self) -> bool:
        """Whether it passed or was skipped."""
        return self.status in ("passed", "skipped")

    @property
    def rejects(self) -> bool:
        """Whether it rejects a load."""
        return not self.ok and self.action == "reject"

    def __str__(self) -> str:
        title = f"{self.name} ({self.label})" if self.label else self.name
        note = " ".join(filter(None, [self.note, self.waiver and f"Waived: {self.waiver}"]))
        if self.status != "failed":
            return f"{title}: {self.status}" + (f". {note}" if note else "")
        count = self.n_new if self.scope == "load" else self.n_fail
        parts = [counted(self.n_quarantined, "quarantined row")] if self.n_quarantined else []
        if self.n_older and self.n_loaded is not None:
            whose = f"{self.n_new:,} from this load, {self.n_older:,} older"
            parts.append(f"{counted(self.n_fail or 0, 'failing row')} ({whose})")
        elif count:
            parts.append(counted(count, "failing row"))
        if self.value is not None:
            parts.append(f"measured {self.value:g}")
        if self.sample:
            example = ", ".join(f"{column}={cell!r}" for column, cell in self.sample[0].items())
            parts.append(f"for example {example}")
        return f"{title}: {'. '.join(filter(None, [', '.join(parts), note]))}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class Report:
    """The results of a set of checks. Print it, iterate over it, or index it by a check's name.

    Attributes:
        results: A `CheckResult` for each check.
        snapshot_id: The snapshot that was checked, or that a load was written on top of.
        seconds: The time spent planning and evaluating the checks.

    Example:
        report = lake.run_checks()
        assert report["positive"].ok and not report.failures
    """

    results: tuple[CheckResult, ...] = ()
    snapshot_id: int | None = None
    seconds: float = field(default=0.0, compare=False)

    @property
    def failures(self) -> tuple[CheckResult, ...]:
        """The results that failed, errored or are unsupported."""
        return tuple(result for result in self.results if not result.ok)

    @property
    def status(self) -> ReportStatus:
        """The overall outcome: "passed", "warned", "failed" or "unvalidated".

        It is "warned" if only warnings failed and none of them rejects. It is "unvalidated" if no
        check applied, which is not a pass.
        """
        if failures := self.failures:
            grave = any(result.severity == "error" or result.rejects for result in failures)
            return "failed" if grave else "warned"
        return "passed" if any(r.status == "passed" for r in self.results) else "unvalidated"

    def get(self, name: str) -> CheckResult | None:
        """Return a check's result, or None if the report has none.

        Args:
            name: The check's name, in any letter case.

        Example:
            assert lake.run_checks().get("no_such_check") is None
        """
        return next((result for result in self.results if fold(result.name) == fold(name)), None)

    def __getitem__(self, name: str) -> CheckResult:
        if (result := self.get(name)) is None:
            names = ", ".join(result.name for result in self.results) or "none"
            raise KeyError(f"The report has no check {name!r}. Its checks: {names}.")
        return result

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.get(name) is not None

    def __iter__(self) -> Iterator[CheckResult]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __str__(self) -> str:
        return "\n".join([self.status, *(f"- {result}" for result in self.results)])


class PartitionSize(NamedTuple):
    """How many rows a load offered to one partition, for `rules.volume_change`.

    Attributes:
        rows: The number of rows.
        series: A digest of the partition's values other than times, or "whole" for a batch with
            no partition. None where the stamp does not say.
        start: Its date or time, in ISO form.
    """

    rows: int
    series: str | None = None
    start: str | None = None


@dataclass(frozen=True)
class TableWrite:
    """What one load did to one table.

    Attributes:
        table, table_id: The table, and DuckLake's id for it.
        mode: "replace", "append", "merge", "sql" for a statement, or "retry" for quarantined rows.
        rows: The rows that were written, or that a statement changed.
        rows_removed: The rows that a replace deleted or a merge updated.
        rows_quarantined: The rows that went to quarantine instead.
        rows_left_out: The rows of a change feed that were not written: deletes, and outdated rows.
        schema_changes: Each change to the table's columns, in words.
        load_id, business_date: As they were given.
        already_loaded: The `load_id` had been loaded before, so this write was left out.
        digest: That of the table's contents, if the lake has `digest=True`.
        is_batch: A gated connection's SQL brought these rows, and load rules judge them.
        partitions: The size of each partition. None in the stamps of earlier releases.
    """

    table: TableName
    mode: str
    rows: int
    rows_removed: int = 0
    rows_quarantined: int = 0
    table_id: int | None = None
    schema_changes: tuple[str, ...] = ()
    load_id: str | None = None
    already_loaded: bool = False
    business_date: str | None = None
    digest: str | None = None
    is_batch: bool = False
    rows_left_out: int = 0
    partitions: tuple[PartitionSize, ...] | None = field(default=(), repr=False)


@dataclass(frozen=True)
class Commit:
    """A load that the gate let through.

    Attributes:
        snapshot_id: The new snapshot, or the current one where `changed` is false.
        report: The results of the checks, which may include flagged failures and warnings.
        changed: Whether a snapshot was made. A dry run makes none, nor does a load that changes
            nothing.
        writes: What each write did to its table: its `rows`, `rows_removed` and so on.
        dry_run: Whether it was rolled back, as a dry run.

    Example:
        commit = lake.write("orders", pa.table({"id": [3], "amount": [5]}), mode="append")
        assert (commit.report.status, commit.writes[0].rows) == ("passed", 1)
    """

    snapshot_id: int
    report: Report
    changed: bool = True
    writes: tuple[TableWrite, ...] = ()
    dry_run: bool = False

    def __str__(self) -> str:
        made = "committed as" if self.changed else "nothing committed, still at"
        return f"{made} snapshot {self.snapshot_id}: {self.report}"


def to_json(value: Any) -> Any:
    """A result, or any other value of this package, as plain JSON."""
    if isinstance(value, TableName):
        return value.to_json()
    if isinstance(value, datetime):
        return value.isoformat()
    if hasattr(value, "__dataclass_fields__"):
        return {name: to_json(getattr(value, name)) for name in value.__dataclass_fields__}
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)
