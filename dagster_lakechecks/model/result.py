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
    """The outcome of one check."""

    name: str
    status: Status
    severity: Severity = "error"
    """As judged: `warn` also for a count between a rule's two tolerances."""
    action: Action = "reject"
    """As judged, after overrides, tolerances and `strict`."""
    label: str | None = None
    table: TableName | None = None
    scope: Scope = "table"
    n_fail: int | None = None
    """The rows that the whole view returns."""
    n_new: int | None = None
    """Those of them that this load brought. None where that can't be told."""
    n_checked: int | None = None
    """The rows of the table, or of the load in the `load` scope."""
    n_quarantined: int = 0
    value: float | None = None
    """The measured figure of a rule that has one: a rate, a mean, a lag in seconds."""
    method: Method = "full"
    why_full: str | None = None
    note: str | None = None
    """Why the check errored or was skipped, or what is special about its verdict."""
    sample: tuple[Mapping[str, Cell], ...] = ()
    sql: str | None = None
    query: str | None = None
    """SQL to paste into any DuckDB client to see the rows that fail in the lake."""
    failures_path: str | None = None
    fingerprint: str | None = None
    n_loaded: int | None = None
    """The rows that the load offered to the check's table. None outside a load."""
    waiver: str | None = None
    """The reason for which the load was let past this check's failure."""

    @property
    def n_older(self) -> int | None:
        """The failing rows that are not this load's. None where that can't be told."""
        return None if self.n_fail is None or self.n_new is None else self.n_fail - self.n_new

    @property
    def ok(self) -> bool:
        return self.status in ("passed", "skipped")

    @property
    def rejects(self) -> bool:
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
    """The results of a set of checks. Iterate over it, or index it by a check's name."""

    results: tuple[CheckResult, ...] = ()
    snapshot_id: int | None = None
    """The snapshot that was checked, or that a load was written on top of."""
    seconds: float = field(default=0.0, compare=False)
    """The time spent planning and evaluating the checks."""

    @property
    def failures(self) -> tuple[CheckResult, ...]:
        """The results that failed, errored or are unsupported."""
        return tuple(result for result in self.results if not result.ok)

    @property
    def status(self) -> ReportStatus:
        if failures := self.failures:
            grave = any(result.severity == "error" or result.rejects for result in failures)
            return "failed" if grave else "warned"
        return "passed" if any(r.status == "passed" for r in self.results) else "unvalidated"

    def get(self, name: str) -> CheckResult | None:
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
    """The rows that a load offered to one partition."""

    rows: int
    series: str | None = None
    """A digest of its values that are no times, or `WHOLE`. None where the stamp does not say."""
    start: str | None = None
    """Its date or time, in ISO form."""


@dataclass(frozen=True)
class TableWrite:
    """What one load did to one table."""

    table: TableName
    mode: str
    """`replace`, `append`, `merge`, `sql` for a statement, or `retry` for quarantined rows."""
    rows: int
    """The rows that landed, or that a statement changed."""
    rows_removed: int = 0
    """The rows that a replace deleted or a merge updated."""
    rows_quarantined: int = 0
    table_id: int | None = None
    schema_changes: tuple[str, ...] = ()
    load_id: str | None = None
    already_loaded: bool = False
    """The `load_id` had landed before, so this write was left out."""
    business_date: str | None = None
    digest: str | None = None
    is_batch: bool = False
    """A gated connection's SQL brought these rows, and rules about loads take them for one."""
    rows_left_out: int = 0
    """The rows of a change feed that did not land: deletes, and those that a newer one outdated."""
    partitions: tuple[PartitionSize, ...] | None = field(default=(), repr=False)
    """None in the stamps of earlier releases."""


@dataclass(frozen=True)
class Commit:
    """A load that the gate let through."""

    snapshot_id: int
    """The new snapshot, or the current one where `changed` is false."""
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
