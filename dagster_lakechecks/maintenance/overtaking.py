"""Whether a later commit has changed the rows that a kept batch would take the place of."""

from collections.abc import Collection, Iterator, Sequence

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
    session: Session,
    timeline: Timeline,
    write: Write,
    since: int,
    older: Collection[str],
) -> str | None:
    """The resends of the `older` rejections don't count."""
    table, options = write.table, write.options
    if (table_id := timeline.id_at(table, timeline.latest)) is None:
        later = (commit for id_, commit in timeline.commits.items() if id_ > since)
        was_made = any(table in commit.changes.created for commit in later)
        return f"{table} has been made since, and then dropped or renamed" if was_made else None
    if any(id_ not in timeline.commits for id_ in range(since + 1, timeline.latest)):
        return "commits since then have expired with no record"
    for run in _later_commits(timeline, write, table_id, since, older):
        spans = [[commit] for commit in run]
        if options.mode == "replace":  # rows that came and went are all that the whole run hides
            spans = [run, *([commit] for commit in run if _may_remove(commit))]
        for commits in spans:
            first, last = commits[0].id, commits[-1].id
            is_replace = _replaces(commits[0], table_id)
            if options.mode == "append" and not is_replace:
                continue
            which = f"snapshot {last}" if first == last else f"snapshots {first} to {last}"
            if not {first - 1, last} <= timeline.live:
                return f"{which} changed {table}, and what it held before has expired"
            before, after = (_Held(session, timeline, table_id, at) for at in (first - 1, last))
            held = {fold(column.name) for column in after.columns}
            if lacking := [name for name in options.key if fold(name) not in held]:
                return f"{table} had no column {lacking[0]!r} at snapshot {last}"
            by_slice = options.mode != "merge" or (options.sequence_by and is_replace)
            if (by_slice and _slice_differs(write, before, after)) or (
                options.mode == "merge" and _keys_differ(write, before, after)
            ):
                return f"a later load has replaced its rows of {table}, in {which}"
    return None


def _later_commits(
    timeline: Timeline, write: Write, table_id: int, since: int, older: Collection[str]
) -> Iterator[list[Snapshot]]:
    """Those that wrote the table, in runs between the resends of earlier rejections."""
    run: list[Snapshot] = []
    for commit in (commit for id_, commit in timeline.commits.items() if id_ > since):
        is_new = timeline.name_at(table_id, commit.id - 1) is None
        if table_id in commit.changes.table_ids or (
            is_new and write.table in commit.changes.created
        ):
            if not commit.stamp or commit.stamp.metadata.get(RESENT_KEY) not in older:
                run.append(commit)
            elif run:
                yield run
                run = []
    if run:
        yield run


def _may_remove(commit: Snapshot) -> bool:
    return not commit.stamp or any(w.rows_removed or w.mode == "sql" for w in commit.stamp.writes)


def _replaces(commit: Snapshot, table_id: int) -> bool:
    writes = commit.stamp.writes if commit.stamp else ()
    return any(
        write.mode == "replace" or (write.is_batch and write.rows_removed)
        for write in writes
        if write.table_id in (table_id, None)
    )


class _Held:
    """A table at a snapshot, as `held`. It has no `rows` if it was not there yet."""

    def __init__(self, session: Session, timeline: Timeline, table_id: int, snapshot: int) -> None:
        self.session, self.snapshot = session, snapshot
        name = timeline.name_at(table_id, snapshot)
        self.rows = name and f"{session.table(name)} AS held AT (VERSION => {snapshot:d})"
        self.columns = describe(session, f"(FROM {self.rows})") if name else ()

    def count(self, condition: str) -> int:
        query = f"SELECT count(*) FROM {self.rows} WHERE {condition}"
        return self.session.value(query) if self.rows else 0

    def written_after(self, earlier: "_Held") -> str:
        is_told = pending.are_identifiable(self.columns)
        return f"held.snapshot_id > {earlier.snapshot:d}" if is_told else "true"

    def is_like_sent(self, names: Sequence[str]) -> str:
        types = {fold(column.name): column.type for column in self.columns}
        return " AND ".join(
            f"held.{quoted} = TRY_CAST(sent.{quoted} AS {type_})" if type_ else "false"
            for name in names
            for quoted, type_ in [(identifier(name), types.get(fold(name)))]
        )


def _slice_differs(write: Write, before: _Held, after: _Held) -> bool:
    def taken(held: _Held) -> str:
        if (partition := write.options.partition) is None or not held.rows:
            return "true"
        return writing.partition_predicate(held.session, write.table, held.columns, partition)

    is_rewritten = after.count(f"({taken(after)}) AND {after.written_after(before)}")
    return bool(is_rewritten) or before.count(taken(before)) != after.count(taken(after))


def _keys_differ(write: Write, before: _Held, after: _Held) -> bool:
    """A key is matched in all partitions. A sequence can't order a tie, or a row that is gone."""
    assert write.batch
    sent, key = f"{write.batch.relation} AS sent", write.options.key
    given = {fold(column.name) for column in write.batch.columns}
    if not given.issuperset(map(fold, rivalling := [*key, *write.options.sequence_by])):
        return False  # the write will say what it lacks
    is_rival = f"EXISTS (FROM {sent} WHERE {after.is_like_sent(rivalling)})"
    if after.count(f"{after.written_after(before)} AND {is_rival}"):
        return True
    is_gone = f"NOT EXISTS (FROM {after.rows} WHERE {after.is_like_sent(key)})"
    lost = f"(FROM {sent} WHERE {is_gone}) AS sent"
    return bool(before.count(f"EXISTS (FROM {lost} WHERE {before.is_like_sent(key)})"))
