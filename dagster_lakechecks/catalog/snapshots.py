"""A commit in the lake's log, and what it changed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.stamp import Stamp

_CHANGE = re.compile(r'(\w+):((?:"(?:[^"]|"")*"|[^,"])*)')
_NAME_PART = re.compile(r'"((?:[^"]|"")*)"')
CHANGES_TABLE = {
    "inserted_into_table",
    "deleted_from_table",
    "inlined_insert",
    "inlined_delete",
    "altered_table",
    "dropped_table",
}
_CHANGES_VIEW = {"created_view", "altered_view", "dropped_view"}
_CREATES = {"created_table", "created_view"}
_HARMLESS = {
    *("compacted_table", "merge_adjacent", "rewrite_delete", "flushed_inlined", "inline_flush"),
    *("created_schema", "dropped_schema", "altered_view", "dropped_view"),
}


@dataclass(frozen=True)
class Changes:
    """What one commit did. Compaction moves rows without changing them, and counts as nothing."""

    table_ids: frozenset[int] = frozenset()
    """Tables whose rows or definition changed, or that were dropped."""
    created: frozenset[TableName] = frozenset()
    """Tables and views that were made, replaced or renamed, by their new names."""
    views: bool = False
    """Some view was made, altered or dropped."""
    unknown: bool = False
    """It changed a macro, or did something that this release does not know: any count may move."""
    defined: frozenset[TableName | int] = frozenset()
    """Views and macros: by name those that were made, and by id those altered or dropped."""

    def touches(self, table_ids: Iterable[int], names: Iterable[TableName]) -> bool:
        return (
            self.unknown
            or not self.table_ids.isdisjoint(table_ids)
            or (bool(self.created) and not self.created.isdisjoint(names))
        )


def listed_changes(changes_made: str | None) -> list[tuple[str, str]]:
    """Each change's kind, and the id or the quoted name of what it changed."""
    return _CHANGE.findall(changes_made or "")


def parse_changes(changes_made: str | None) -> Changes:
    table_ids, created, defined = set(), set(), set[TableName | int]()
    views = unknown = False
    for kind, subject in listed_changes(changes_made):
        parts = [part.replace('""', '"') for part in _NAME_PART.findall(subject)]
        views |= kind in _CHANGES_VIEW
        if kind.endswith(("_view", "_macro")) and (subject.isdigit() or len(parts) == 2):
            defined.add(TableName(*parts) if parts else int(subject))
        if kind in CHANGES_TABLE and subject.isdigit():
            table_ids.add(int(subject))
        elif kind in _CREATES and len(parts) == 2:
            created.add(TableName(*parts))
        elif kind not in _HARMLESS:
            unknown = True
    return Changes(frozenset(table_ids), frozenset(created), views, unknown, frozenset(defined))


@dataclass(frozen=True)
class Snapshot:
    """One commit, by any client."""

    id: int
    time: datetime
    changes_made: str | None
    author: str | None
    message: str | None
    extra_info: str | None

    @cached_property
    def changes(self) -> Changes:
        return parse_changes(self.changes_made)

    @cached_property
    def stamp(self) -> Stamp | None:
        return Stamp.decode(self.extra_info)
