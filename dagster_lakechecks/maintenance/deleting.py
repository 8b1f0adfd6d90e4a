"""Deleting the files that the catalog no longer knows.

DuckLake's own choice can't be trusted. It compares paths as text, so that every live file of a
`file://` lake is an orphan, and it deletes an added file wherever that lies and whoever uses it.
So the files are chosen here, and DuckLake only removes them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import dropwhile

from dagster_lakechecks.catalog import attach, cleanup, other_lakes, paths
from dagster_lakechecks.catalog.database import Database, Session
from dagster_lakechecks.catalog.paths import DUCKLAKE_PREFIX, CatalogPaths, name_of
from dagster_lakechecks.model.errors import LakeUnavailable


@dataclass
class Deletion:
    """The files to delete, by their paths within the data path."""

    old: set[str] = field(default_factory=set)
    orphans: set[str] = field(default_factory=set)
    settled_ids: set[int] = field(default_factory=set)
    """The entries that leave DuckLake's schedule: those deleted, and those that must never be."""
    notes: list[str] = field(default_factory=list)


def require_no_file_lost(database: Database) -> None:
    """Old snapshots and old files may be all that is left of a lost file's rows."""
    with database.session() as session:
        catalog = database.paths(session.connection)
        folder = catalog.data_path

        def in_use() -> set[str]:
            return {p for p in catalog.files("end_snapshot IS NULL") if p.startswith(folder)}

        lost = in_use()
        if lost and not paths.local(folder):  # one listing saves a request for each file
            lost -= {folder + path for path in paths.find(session.connection, folder, "**/*")}
        lost = {path for path in lost if not paths.exists(session.connection, path)}
        if lost and (lost := lost & in_use()):  # another upkeep may have replaced them meanwhile
            raise LakeUnavailable(
                f"No upkeep was done, because {len(lost):,} of the lake's files are missing from "
                f"{folder}, such as {name_of(min(lost))}. Restore them, or replace their tables, "
                "first."
            )


def delete_files(database: Database, unused_since: datetime, orphaned_since: datetime) -> Deletion:
    with database.session() as session:
        catalog = database.paths(session.connection)
        listed = paths.find(session.connection, catalog.data_path, "**/*")
        # Once the lock is ours, a listed file of a gated load is in the catalog or abandoned.
        with database.new_lock().hold("delete unused files"):
            session.execute("BEGIN")
            survey = _Survey(catalog)
            session.execute("COMMIT")
            deletion = Deletion()
            survey.choose_old(deletion, unused_since.timestamp())
            sharers = _sharers(session, catalog.data_path)
            survey.choose_orphans(deletion, listed, orphaned_since.timestamp(), sharers)
            cleanup.delete_files(session, deletion.old | deletion.orphans, deletion.settled_ids)
    return deletion


class _Survey:
    """What the catalog knows at one moment. Files go by name, which no spelling changes."""

    def __init__(self, catalog: CatalogPaths) -> None:
        self._real_folder = cache(paths.real_folder)
        self._root = self._real_folder(catalog.data_path)
        self._in_use = _names(catalog.files())
        self._scheduled = catalog.scheduled()
        self._table_folders = set(map(self._real_folder, catalog.table_folders().values()))

    def choose_old(self, deletion: Deletion, before: float) -> None:
        spared: dict[str, list[str]] = {}
        waiting = {self._within(path) for _, path, since in self._scheduled if since >= before}
        for id_, path, since in self._scheduled:
            within = self._within(path)
            if within is None:
                spared.setdefault("outside the data path", []).append(path)
            elif name_of(path).casefold() in self._in_use:
                spared.setdefault("a table or a snapshot has a file of that name", []).append(path)
            elif self._is_of_nested_lake(within):
                spared.setdefault("possibly of another lake", []).append(path)
            elif since >= before:
                continue
            elif within not in waiting:
                deletion.old.add(within)
            deletion.settled_ids.add(id_)
        deletion.notes += [
            f"Files left alone and taken off DuckLake's deletion schedule ({why}): "
            f"{len(files):,}, such as {min(files)}."
            for why, files in spared.items()
        ]

    def choose_orphans(
        self, deletion: Deletion, listed: Mapping[str, float], before: float, sharers: list[str]
    ) -> None:
        known = self._in_use | _names(path for _, path, _ in self._scheduled)
        unknown = [
            path
            for path in sorted(listed)
            if path.endswith((".parquet", ".puffin")) and name_of(path).casefold() not in known
        ]
        if not (old := {path for path in unknown if listed[path] < before}):
            return
        strays = [path for path in unknown if not self._is_as_ducklake_writes(path)]
        if sharers:
            deletion.notes.append(
                f"No orphan file was deleted, because the lake in the schema {sharers[0]} has the "
                "same data path. Give each lake its own."
            )
        elif strays:
            deletion.notes.append(
                f"No orphan file was deleted, because the data path may be shared: "
                f"{self._root}{strays[0]} was not written for a table of this lake. Move such "
                "files out of it."
            )
        else:
            deletion.orphans = {path for path in old if self._within(self._root + path) == path}

    def _within(self, path: str) -> str | None:
        """The file's real path within the data path, if it lies there."""
        name, on_disk = name_of(path), paths.local(path)
        if on_disk and not on_disk.is_absolute():
            return None  # it started in the directory of whoever added it
        real = self._real_folder(path.removesuffix(name)) + name
        inside = real.startswith(self._root) and ".." not in real.split("/")
        return real.removeprefix(self._root) if inside else None

    def _is_as_ducklake_writes(self, path: str) -> bool:
        """Whether it has a name of DuckLake's, and lies in a table's folder or its partitions."""
        folder = "".join(f"{part}/" for part in _table_folder(path))
        named = name_of(path).startswith(DUCKLAKE_PREFIX)
        return named and self._real_folder(self._root + folder) in self._table_folders

    def _is_of_nested_lake(self, path: str) -> bool:
        """A table that has expired is gone from the catalog, but lay at <schema>/<table>/."""
        return (
            name_of(path).startswith(DUCKLAKE_PREFIX)
            and len(_table_folder(path)) > 2
            and not self._is_as_ducklake_writes(path)
        )


def _table_folder(path: str) -> list[str]:
    """The folders above a file, without those of its partition."""
    upwards = reversed(path.split("/")[:-1])
    return list(dropwhile(lambda folder: "=" in folder, upwards))[::-1]


def _names(files: Iterable[str]) -> set[str]:
    """The names of the files, and of those that they link to."""
    names = set()
    for path in files:
        names.add(name_of(path).casefold())
        if (on_disk := paths.local(path)) and on_disk.is_symlink():
            names.add(on_disk.resolve().name.casefold())
    return names


def _sharers(session: Session, folder: str) -> list[str]:
    config = session.database.config
    if config.backend != "postgres":
        return []
    database = attach.metadata_database(config)
    schemas = other_lakes.schemas_using(session.connection, database, folder)
    return [schema for schema in schemas if schema != attach.metadata_schema(config)]
