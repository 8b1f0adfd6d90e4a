"""What a result says in words: whose failures they are, and what to do next.

Dagster shows descriptions as Markdown, so the lake's text goes through `escaped` or `code`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from dagster_lakechecks.gate.decision import PAST_OLDER_ROWS, is_stopped_by_older_rows
from dagster_lakechecks.model.names import TableName, quarantine_of
from dagster_lakechecks.model.result import Cell, CheckResult, counted

_LEADS = {"passed": "Passed", "failed": "Failed", "skipped": "Skipped"}
_MARKUP = re.compile(
    r"""` | \\(?![^\W_]) | \](?=[(:]) | <(?=[\w/!?]) | &(?=\#?\w+;) | ^[\#>+*-](?=[\s\#])
        | (?<=\S)[*~] | [*~](?=\S) | (?<![^\W_])_ | _(?![^\W_])""",
    re.VERBOSE,
)
"""Only where Markdown would act on it, so that `0 < hp` and `order_id` read the same in a log."""
_ROWS_SHOWN = 5
_MOST_NAMES = 10
_NOT_KEPT = 'The load was not kept. To keep the next one, give the lake `keep_rejected="a/folder"`.'


@dataclass(frozen=True)
class Occasion:
    """When a check was judged."""

    load: Literal["load", "rejected load", "dry run"] | None = None
    """None for the table as it stands."""
    partitions: Sequence[str] = ()
    snapshot_id: int | None = None
    run_id: str | None = None
    """The run that the load's quarantined rows name."""
    remark: str = ""
    rejection_id: str | None = None
    """Where `keep_rejected` has kept the load."""

    @property
    def rolled_back(self) -> bool:
        return self.load not in (None, "load")


def describe(result: CheckResult, occasion: Occasion) -> str:
    lead, finding = _LEADS.get(result.status, "Could not run"), _finding(result, occasion)
    is_said = result.status == "passed" and result.scope == "load" and result.n_new == 0
    sentences = [
        f"{lead}: {finding}." if finding else f"{lead}.",
        "" if is_said else escaped(result.note or ""),
        f"Waived: {escaped(result.waiver).removesuffix('.')}." if result.waiver else "",
        *_consequences(result, occasion),
        occasion.remark,
    ]
    return with_sample(" ".join(filter(None, sentences)), result.sample)


def with_sample(text: str, sample: Sequence[Mapping[str, Cell]]) -> str:
    """Dagster sorts metadata by name, so only here can the rows come first."""
    if not sample:
        return text
    header = list(map(_cell, sample[0]))
    rows = (map(_cell, row.values()) for row in sample[:_ROWS_SHOWN])
    lines = (f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))
    return "\n".join([text, "", *lines])


def how_to_retry(table: TableName) -> str:
    parts = (table.schema, table.name)
    name = parts if "." in "".join(parts) else ".".join(parts)
    call = code(f"lake.retry_quarantined({name!r})")
    return (
        f"Once the cause is fixed, {call} sends quarantined rows through the gate again. "
        "For a merge, give it the same `key` and `sequence_by`."
    )


def partition_range(keys: Sequence[str]) -> str:
    first, last = min(keys), max(keys)
    return first if first == last else f"{first} to {last} ({len(keys):,} partitions)"


def some(names: Iterable[str]) -> str:
    listed = sorted(names)
    more = len(listed) - _MOST_NAMES
    return ", ".join(listed[:_MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.splitlines()))


def code(text: object) -> str:
    line = " ".join(str(text).splitlines())
    return escaped(line) if "`" in line else f"`{line}`"


def _cell(cell: Cell) -> str:
    return "NULL" if cell is None else escaped(str(cell)).replace("|", r"\|")


def _finding(result: CheckResult, occasion: Occasion) -> str:
    keys, value = occasion.partitions, result.value
    partition = f"partition {code(partition_range(keys))}" if keys else ""
    size = f" of {counted(result.n_loaded, 'row')}" if result.n_loaded else ""
    load = f"this {occasion.load}{size}{partition and f' for {partition}'}"
    if result.n_fail is None or value is not None:
        measured = "judged" if value is None else f"measured {value:g}"
        if result.status not in ("passed", "failed"):
            return f"in {load}" if occasion.load else ""
        if occasion.load is None:
            return f"{measured} on the whole table"
        return f"{measured} on {'' if result.scope == 'load' else 'the table with '}{load}"

    failing = counted(result.n_fail, "failing row")
    if occasion.load is None and result.scope == "table":
        among = f" of {counted(result.n_checked, 'row')}" if result.n_checked else ""
        return (
            f"{failing} in the whole table {code(result.table)}{among}" if result.table else failing
        )
    if result.n_new is None:
        return f"{failing} in the table with {load}"
    own = counted(result.n_new + result.n_quarantined, "failing row")
    if result.sql is None:  # a function sees no older row
        return f"{own} from {load}"
    if occasion.load is None:
        return f"{own} in {partition}, and {result.n_older:,} in the rest of the table"
    return f"{own} from {load}, and {counted(result.n_older or 0, 'older one')} in the table"


def _consequences(result: CheckResult, occasion: Occasion) -> list[str]:
    if occasion.rolled_back:
        return ["The lake is unchanged.", *_after_rollback(result, occasion)]
    if occasion.load is None or result.ok:
        return []
    if not (result.n_quarantined and result.table):
        return ["The load landed anyway."]
    return [
        f"The load landed without {counted(result.n_quarantined, 'row')}, now quarantined in "
        f"{code(quarantine_of(result.table))}. `query` returns what was set aside.",
        how_to_retry(result.table),
    ]


def _after_rollback(result: CheckResult, occasion: Occasion) -> list[str]:
    advice = [escaped(PAST_OLDER_ROWS)] if is_stopped_by_older_rows(result) else []
    has_own_rows = result.n_quarantined or (result.n_fail and result.n_new != 0)
    if result.ok or result.value is not None or not has_own_rows or occasion.load == "dry run":
        return advice
    kept = []
    if result.failures_path:
        kept.append("`query` reads the failing rows from the file in which they were kept.")
    if occasion.rejection_id:
        kept.append(f"The load is kept as the rejection {code(occasion.rejection_id)}.")
    return advice + (kept or [_NOT_KEPT])
