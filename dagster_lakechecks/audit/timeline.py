"""Every commit that is still known, with the names that its tables had."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache, cached_property

from dagster_lakechecks.audit.archive import (
    archived_redefinitions,
    archived_snapshots,
    archived_table_ids,
)
from dagster_lakechecks.audit.definitions import Definitions, Redefined
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.metadata import Naming
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.stamp import Stamp
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.rulebook.records import RULES_TABLE

Progress = Callable[[int, int], None]
"""Called with the number of steps done, and the most that there can be."""


def quietly(done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


class Timeline:
    """The lake's snapshots, and the expired ones that upkeep archived, read once."""

    def __init__(self, database: Database, *, with_archive: bool = True) -> None:
        self._database = database
        live = database.metadata.snapshots()
        self.live = frozenset(snapshot.id for snapshot in live)
        self.latest = live[-1].id
        archived = archived_snapshots(database) if with_archive else []
        known = {snapshot.id: snapshot for snapshot in (*archived, *live)}
        self.commits = {id_: known[id_] for id_ in sorted(known) if id_ <= self.latest}
        """By id, oldest first."""
        self._namings = database.metadata.namings()
        self._by_id: dict[int, list[Naming]] = defaultdict(list)
        for naming in self._namings:
            self._by_id[naming.table_id].append(naming)
        self._rule_tables = self.ids_of([RULES_TABLE])
        self._lineage = cache(self._last_holder)
        self._ids_ever: dict[TableName, set[int]] = {}

    def ids_of(self, names: Collection[TableName]) -> set[int]:
        """The tables that ever had one of these names."""
        return {naming.table_id for naming in self._namings if naming.name in names}

    def ids_ever(self, table: TableName) -> set[int]:
        """With those that only the archive knows."""
        if table not in self._ids_ever:
            has_archive = len(self.commits) > len(self.live)
            archived = archived_table_ids(self._database, table) if has_archive else set()
            self._ids_ever[table] = self.ids_of([table]) | archived
        return self._ids_ever[table]

    def names_of(self, table: TableName, commit: Snapshot, stamp: Stamp) -> set[TableName]:
        """What a commit's stamp may call a table, which can have been renamed since."""
        ids = self._lineage(table)
        then = filter(None, (self.name_at(id_, commit.id) for id_ in ids))
        return {table, *then, *(write.table for write in stamp.writes if write.table_id in ids)}

    def earlier_names(self, table: TableName) -> set[TableName]:
        return {table, *(n.name for id_ in self._lineage(table) for n in self._by_id[id_])}

    def _last_holder(self, table: TableName) -> set[int]:
        """Not a table that gave up the name, and lives on under another."""
        held = (naming for naming in self._namings if naming.name == table)
        last = max(held, key=lambda naming: naming.begin, default=None)
        return {last.table_id} if last else self.ids_ever(table)

    def id_at(self, table: TableName, snapshot_id: int) -> int | None:
        held = (n.table_id for n in self._namings if n.holds_at(snapshot_id) and n.name == table)
        return next(held, None)

    def name_at(self, table_id: int, snapshot_id: int) -> TableName | None:
        return next((n.name for n in self._by_id[table_id] if n.holds_at(snapshot_id)), None)

    def require_table(self, table: TableName) -> None:
        """Refuse a name that the lake never knew, whose history would look clean."""
        created = (table in commit.changes.created for commit in self.commits.values())
        if not self.ids_of([table]) and not any(created):
            hint = did_you_mean(str(table), (str(naming.name) for naming in self._namings))
            raise ConfigError(f"The lake has no table {table}, and no record of one.{hint}")

    def tables_changed(self, commit: Snapshot) -> set[TableName]:
        """The tables that a commit made, wrote, altered or dropped, by old and new names."""
        changed = set(self._named_at.get(commit.id, ()))
        for table_id in commit.changes.table_ids:
            if name := self.name_at(table_id, commit.id):
                changed.add(name)
        return changed

    def touching(self, names: Collection[TableName]) -> set[int]:
        """The commits that may have changed what these tables or views hold."""
        return {id_ for name in (None, *names) for id_ in self._touched.get(name, ())}

    def touches(self, commit: Snapshot, names: Collection[TableName]) -> bool:
        return any(commit.id in self._touched.get(name, ()) for name in (None, *names))

    def changes_rules(self, commit: Snapshot) -> bool:
        """Whether a commit changed a view, a macro or a stored policy."""
        changes = commit.changes
        return changes.views or changes.unknown or bool(changes.table_ids & self._rule_tables)

    def redefined(self, commit: Snapshot) -> Redefined:
        """Which of the two kinds of thing in `changes_rules` a commit changed."""
        if not self.changes_rules(commit):
            return Redefined(False, False)
        expired = commit.id not in self.live
        found = self._archived_redefinitions.get(commit.id) if expired else None
        found = found or self.definitions.redefined(commit, expired=expired)
        return (
            found._replace(checks=True) if commit.changes.table_ids & self._rule_tables else found
        )

    def back_from(self, snapshot_id: int) -> Iterator[Snapshot]:
        """The commits, newest first, until one of which nothing is known."""
        while snapshot_id in self.commits:
            yield self.commits[snapshot_id]
            snapshot_id -= 1

    def era(self, snapshot_id: int) -> int:
        """The first snapshot since which rules and names have been as they are at this one."""
        return self._eras[bisect_right(self._eras, snapshot_id) - 1]

    @cached_property
    def definitions(self) -> Definitions:
        return Definitions(self._database)

    @cached_property
    def _archived_redefinitions(self) -> dict[int, Redefined]:
        return archived_redefinitions(self._database)

    @cached_property
    def _touched(self) -> dict[TableName | None, set[int]]:
        """The commits that changed each name, and under None those that may have changed any."""
        touched: dict[TableName | None, set[int]] = defaultdict(set)
        for commit in self.commits.values():
            names = self.tables_changed(commit) | commit.changes.created
            for name in [None] if commit.changes.unknown else names:
                touched[name].add(commit.id)
        return touched

    @cached_property
    def _eras(self) -> list[int]:
        return [
            id_
            for id_, commit in self.commits.items()
            if id_ - 1 not in self.live or id_ in self._named_at or self.changes_rules(commit)
        ]

    @cached_property
    def _named_at(self) -> dict[int, list[TableName]]:
        """The names that each snapshot gave or took away."""
        names = defaultdict(list)
        for naming in self._namings:
            names[naming.begin].append(naming.name)
            if naming.end is not None:
                names[naming.end].append(naming.name)
        return dict(names)
