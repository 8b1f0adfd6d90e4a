"""What other clients did to the lake, a page of commits at a time."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from dagster_lakechecks.audit.archive import archived_snapshots
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.model.names import INTERNAL_SCHEMA, TableName, fold
from dagster_lakechecks.rulebook.book import Entry
from dagster_lakechecks.rulebook.records import RULES_TABLE

Reported = Callable[[Snapshot], Collection[TableName]]
"""The tables of a commit that Dagster knows about, because one of its runs made it."""


@dataclass
class News:
    """The commits of one page that Dagster did not make."""

    last: Snapshot
    """The newest commit that was read."""
    commits: dict[TableName, list[Snapshot]] = field(default_factory=dict)
    """For each table or view that was written, made, replaced or dropped."""
    after_gap: Snapshot | None = None
    """The commit that follows ones of which nothing is known. Any table may have changed."""
    views: bool = False
    checks: set[str] = field(default_factory=set)
    """By folded name: those whose record may have changed, or that another asset's load broke."""
    any_check: bool = False

    def concerns(self, entry: Entry) -> bool:
        """Whether a check may now give another result."""
        reading = entry.reading
        if self.after_gap or self.any_check or fold(entry.name) in self.checks:
            return True
        # The log names a view that was dropped only by its id.
        if self.views and entry.stored and reading.missing:
            return True
        if reading.opaque and self.commits:
            return True
        names = (entry.view, entry.owner, *reading.tables, *reading.lookups)
        return any(name in self.commits for name in names)


def read_news(
    database: Database, first: int, size: int, wanted: Collection[TableName], reported: Reported
) -> News | None:
    """Up to `size` commits, from the id `first` on. None where there are none."""
    page = _page(database, first, size)
    if not page:
        return None
    news, expected = News(page[-1]), first
    for commit, changed in _with_names(database, page, wanted):
        if commit.id != expected:
            news.after_gap = commit
        expected = commit.id + 1
        if known := reported(commit):
            # The rules that such a load stored are its own, and it has evaluated them.
            changed &= {write.table for write in commit.stamp.writes} if commit.stamp else set()
            # Its run shows the results of its own tables only.
            failures = commit.stamp.report.failures if commit.stamp else ()
            news.checks.update(
                fold(r.name) for r in failures if r.table not in known and r.n_new != 0
            )
        else:
            _note_rules(news, commit, changed)
        for name in changed.difference(known):
            if name.schema != INTERNAL_SCHEMA:
                news.commits.setdefault(name, []).append(commit)
    return news


def _page(database: Database, first: int, size: int) -> list[Snapshot]:
    live = database.metadata.snapshots(first, limit=size)
    if not live or live[-1].id == first + len(live) - 1:
        return live
    # Upkeep archives before it expires, so what the first read missed is there for the second.
    kept = {c.id: c for c in (*archived_snapshots(database), *live) if first <= c.id <= live[-1].id}
    return [kept[id_] for id_ in sorted(kept)[:size]]


def _with_names(
    database: Database, page: list[Snapshot], wanted: Collection[TableName]
) -> Iterator[tuple[Snapshot, set[TableName]]]:
    """Each commit with the names that it changed: both of them, where it renamed a table."""
    ids = database.metadata.table_ids(page[0].id - 1)
    for commit in page:
        changes, before = commit.changes, ids
        if changes.created or "dropped_table" in (commit.changes_made or ""):
            ids = database.metadata.table_ids(commit.id)
        named = {name: id_ for name, id_ in before.items() if id_ in changes.table_ids}
        changed = {*named, *changes.created, *(before.keys() - ids.keys())}
        # Expiry forgets the name of a dropped table. It may be any that is missing.
        if changes.table_ids - {*named.values(), *ids.values()}:
            changed.update(name for name in wanted if name not in ids)
        yield commit, changed


def _note_rules(news: News, commit: Snapshot, changed: Collection[TableName]) -> None:
    news.views |= commit.changes.views
    news.any_check |= commit.changes.unknown
    if RULES_TABLE in changed:
        if commit.stamp is None:
            news.any_check = True
        else:
            news.checks.update(fold(result.name) for result in commit.stamp.report)
