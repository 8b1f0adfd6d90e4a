"""Whether a later commit has changed the rows that a kept batch would take the place of."""

from collections.abc import Iterator

from dagster_lakechecks import writing
from dagster_lakechecks.audit.timeline import Timeline
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.gate.steps.write import Write
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.writing import pending

RESENT_KEY = "resent"
"""In the metadata of a commit: the rejection that it has sent again."""


def why_overtaken(
    session: Session, timeline: Timeline, write: Write, since: int, rejection: str
) -> str | None:
    table, options = write.table, write.options
    if (table_id := timeline.id_at(table, timeline.latest)) is None:
        return None
    if any(id_ not in timeline.commits for id_ in range(since + 1, timeline.latest)):
        return "commits since then have expired with no record"
    # Only a replace outdates what would otherwise have been added to, or ordered by its sequence.
    gives_way = options.mode == "append" or bool(options.sequence_by)
    for run in _later_commits(timeline, write, table_id, since, rejection):
        for commits in [[c] for c in run if _replaces(c, table_id)] if gives_way else [run]:
            first, last = commits[0].id, commits[-1].id
            which = f"snapshot {last}" if first == last else f"snapshots {first} to {last}"
            if not {first - 1, last} <= timeline.live:
                return f"{which} changed {table}, and what it held before has expired"
            if _differs(session, timeline, write, table_id, first - 1, last):
                return f"a later load has replaced its rows of {table}, in {which}"
    return None


def _later_commits(
    timeline: Timeline, write: Write, table_id: int, since: int, rejection: str
) -> Iterator[list[Snapshot]]:
    """Those that wrote the table, in runs between the resends of earlier rejections."""
    run: list[Snapshot] = []
    for commit in (commit for id_, commit in timeline.commits.items() if id_ > since):
        is_new = timeline.name_at(table_id, commit.id - 1) is None
        if table_id in commit.changes.table_ids or (
            is_new and write.table in commit.changes.created
        ):
            if not commit.stamp or commit.stamp.metadata.get(RESENT_KEY, rejection) >= rejection:
                run.append(commit)
            elif run:
                yield run
                run = []
    if run:
        yield run


def _replaces(commit: Snapshot, table_id: int) -> bool:
    writes = commit.stamp.writes if commit.stamp else ()
    return any(
        write.mode == "replace" or (write.is_batch and write.rows_removed)
        for write in writes
        if write.table_id in (table_id, None)
    )


def _differs(
    session: Session, timeline: Timeline, write: Write, table_id: int, before: int, after: int
) -> bool:
    """Whether the write's rows of the table are other ones at the later snapshot."""

    def counts(snapshot: int) -> tuple[int, ...]:
        if (name := timeline.name_at(table_id, snapshot)) is None:
            return 0, 0
        rows = f"{session.table(name)} AS held AT (VERSION => {snapshot:d})"
        columns = describe(session, f"(FROM {rows})")
        is_later = f"held.snapshot_id > {before:d}" if pending.are_told(columns) else "true"
        taken, types = "true", {fold(column.name): column.type for column in columns}
        if write.options.partition is not None:
            taken = writing.partition_predicate(session, name, columns, write.options.partition)
        elif write.batch and (key := write.options.key) and not write.options.sequence_by:
            same = " AND ".join(
                f"held.{quoted} = TRY_CAST(sent.{quoted} AS {types.get(fold(column), 'VARCHAR')})"
                for column in key
                for quoted in [identifier(column)]
            )
            taken = f"EXISTS (FROM {write.batch.relation} AS sent WHERE {same})"
        query = f"SELECT count(*), count(*) FILTER ({is_later}) FROM {rows} WHERE {taken}"
        return session.execute(query)[0]

    (n_before, _), (n_after, n_later) = counts(before), counts(after)
    return bool(n_later) or n_before != n_after
