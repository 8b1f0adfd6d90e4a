"""The report for a data owner: one HTML page that needs no script and no network."""

import os
import time
from collections import defaultdict
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any, get_args

import jinja2

from dagster_lakechecks.audit.history import describe_commit, outcome_of
from dagster_lakechecks.audit.rejections import rejections
from dagster_lakechecks.audit.standing import Standing, State, standings
from dagster_lakechecks.audit.timeline import Timeline
from dagster_lakechecks.checking.change import batch_size
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.names import INTERNAL_SCHEMA, QUARANTINE_SCHEMA, TableName
from dagster_lakechecks.reporting import examples
from dagster_lakechecks.reporting.plots import Plot, Point, plot
from dagster_lakechecks.reporting.saving import replacing
from dagster_lakechecks.reporting.text import printable, what_changed
from dagster_lakechecks.rulebook.book import with_severities
from dagster_lakechecks.rules.kinds._kind import EvaluatedKind, MetricKind

MOST_LISTED = 100


def save_report(gate: Gate, out: str | os.PathLike[str]) -> None:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_spelled_out,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_number, changed=what_changed, plot=_plot_of)
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    with replacing(out, (".html", ".htm")) as draft:
        draft.write_text(template.render(_contents(gate)), encoding="utf-8")


def _contents(gate: Gate) -> dict[str, Any]:
    started = time.monotonic()
    with gate.database.session() as session:
        book = gate.shelf.book(session, session.begin())
        timeline = Timeline(gate.database)  # after the book, so a rule edited between is stale
        entries = with_severities(book, gate.options.severities)
        checks = standings(Scans(session), timeline, entries)
    checks.sort(key=lambda c: (get_args(State).index(c.state), str(c.entry.owner)))
    failing = [check for check in checks if check.fails]

    own = (INTERNAL_SCHEMA, QUARANTINE_SCHEMA)
    tables = sorted((t for t in book.namespace.tables if t.schema not in own), key=str)
    by_table: dict[TableName | None, list[Standing]] = {table: [] for table in tables}
    for check in checks:
        by_table.setdefault(check.entry.owner, []).append(check)
    loads = _loads(timeline)
    ungated = [
        commit
        for commit in timeline.commits.values()
        if commit.stamp is None and outcome_of(timeline, commit, None) != "upkeep"
    ]
    return {
        "now": datetime.now(UTC),
        "snapshot": timeline.latest,
        "checks": checks,
        "failing": failing,
        "by_table": by_table,
        "unchecked": [table for table in tables if not by_table[table]],
        "loads": {table: plot("Rows in each load", points) for table, points in loads.items()},
        "quarantined": list(examples.quarantined(gate, book)),
        "examples": examples.failing(gate, (check.entry for check in failing), started),
        "ungated": [describe_commit(timeline, commit) for commit in ungated[::-1][:MOST_LISTED]],
        "rejections": None if gate.options.keep_rejected is None else rejections(gate, None),
        "waivers": [
            (commit, result)
            for commit in reversed(timeline.commits.values())
            for result in (commit.stamp.report if commit.stamp else ())
            if result.waiver
        ],
        "most": MOST_LISTED,
        "n_ungated": len(ungated),
        "n_lost": timeline.latest - sum(id_ > 0 for id_ in timeline.commits),
    }


def _loads(timeline: Timeline) -> dict[TableName, list[Point]]:
    loads = defaultdict(list)
    for commit in timeline.commits.values():
        for write in commit.stamp.writes if commit.stamp else ():
            if (size := batch_size(write)) is not None:
                loads[write.table].append(Point(commit.time, size))
    return loads


def _plot_of(check: Standing) -> Plot | None:
    """A plot of a check's metric, or else of its counts. None where no row has ever failed."""
    kind, metrics, counts = check.entry.kind, [], []
    for commit, result in check.past:
        failed = not result.ok or bool(result.n_fail)  # a load can pass over older failures
        if result.value is not None:
            metrics.append(Point(commit.time, result.value, failed))
        elif result.n_fail is not None:
            counts.append(Point(commit.time, result.n_fail + result.n_quarantined, failed))
    if isinstance(kind, MetricKind | EvaluatedKind):
        title = "Seconds" if kind.dimension == "freshness" else "Measured"
        return plot(title, metrics, from_zero=False) or plot("Out of bounds", counts)
    if not any(point.value for point in counts):
        return None
    set_aside = any(result.n_quarantined for _, result in check.past)
    return plot("Rows failing or quarantined" if set_aside else "Failing rows", counts)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e18 else f"{value:,.6g}"


def _spelled_out(value: object) -> object:
    """Escaping leaves control characters, some of which reverse the text after them."""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    return value if hasattr(value, "__html__") else printable(str(value), keep_lines=True)
