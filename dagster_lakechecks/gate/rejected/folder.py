"""The folder `keep_rejected`: a folder for each rejection, with its batches and its record."""

import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from dagster_lakechecks.catalog import cleanup, paths
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import Column
from dagster_lakechecks.model.errors import LakeUnavailable
from dagster_lakechecks.sql.quoting import identifier, literal
from dagster_lakechecks.writing.sources import CARRIED_AS_TEXT
from dagster_lakechecks.writing.sqltypes import Type

_RECORD = "rejection.json"
_TIME = "%Y%m%dT%H%M%S%fZ"
_OWN_NAME = re.compile(r"(\d{8}T\d{12}Z-[0-9a-f]{4})/(\d+\.parquet|rejection\.json)")


def new_id() -> str:
    """Later ones sort later."""
    return f"{datetime.now(UTC).strftime(_TIME)}-{uuid.uuid4().hex[:4]}"


def time_of(id_: str) -> datetime:
    return datetime.strptime(id_.partition("-")[0], _TIME).replace(tzinfo=UTC)


class Folder:
    def __init__(self, session: Session, location: str | os.PathLike[str]) -> None:
        self._session = session
        self._root = paths.real_folder(os.fspath(location).rstrip("/") + "/")
        self._lake = session.database.metadata.identity()

    def write_rows(self, id_: str, index: int, relation: str, columns: Sequence[Column]) -> None:
        """Values that Parquet would change go as text."""
        values = self._cast(((column.name, column.type) for column in columns), CARRIED_AS_TEXT)
        self._copy(f"SELECT {values} FROM {relation}", f"{id_}/{index}.parquet", "parquet")

    def rows(self, id_: str, index: int, columns: Sequence[Sequence[str]]) -> str:
        """A SELECT of a batch, given the names and types of its columns."""
        values = self._cast(columns, {})
        path = literal(paths.as_pattern(f"{self._root}{id_}/{index}.parquet"))
        return f"SELECT {values} FROM read_parquet({path}, hive_partitioning = false)"

    def write_record(self, id_: str, record: Mapping[str, Any]) -> None:
        """It comes last, so a rejection that is listed is whole."""
        text = json.dumps({**record, "lake": self._lake}).encode()
        self._copy("SELECT ?::BLOB", f"{id_}/{_RECORD}", "blob", text)

    def records(self, only: str | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
        """The rejections of this lake, newest first."""
        for id_, names in sorted(self._files().items(), reverse=True):
            if _RECORD in names and only in (None, id_):
                record = self._record(id_)
                if self._is_ours(record):
                    yield id_, record

    def expire(self, before: datetime) -> int:
        """Delete old rejections, and what a crash has left with no record. Returns their number."""
        old = {
            id_: names
            for id_, names in self._files().items()
            if time_of(id_) < before and (_RECORD not in names or self._is_ours(self._record(id_)))
        }
        for id_, names in old.items():
            files = [f"{self._root}{id_}/{name}" for name in sorted(names, reverse=True)]
            if not (folder := paths.local(self._root + id_)):
                cleanup.delete_files(self._session, files, (), are_relative=False)
                continue
            for name in sorted(names, reverse=True):  # the record first
                (folder / name).unlink(missing_ok=True)
            with suppress(OSError):  # it holds someone's own file
                folder.rmdir()
        return len(old)

    def _cast(self, columns: Iterable[Sequence[str]], leaves: Mapping[str, str]) -> str:
        types = ((identifier(name), Type.parse(self._session, sql)) for name, sql in columns)
        return ", ".join(
            f"CAST({name} AS {type_.with_leaves(leaves) if leaves else type_.sql}) AS {name}"
            for name, type_ in types
        )

    def _is_ours(self, record: Mapping[str, Any]) -> bool:
        return None in (self._lake, record.get("lake")) or record["lake"] == self._lake

    def _record(self, id_: str) -> dict[str, Any]:
        path = f"{self._root}{id_}/{_RECORD}"
        content = self._session.value("SELECT content FROM read_blob(?)", [paths.as_pattern(path)])
        try:
            return dict(json.loads(content))
        except (ValueError, TypeError):
            raise LakeUnavailable(f"{path} is damaged. Restore it, or delete it.") from None

    def _files(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        listed = paths.find(self._session.connection, self._root, "*/*")
        for match in filter(None, map(_OWN_NAME.fullmatch, listed)):
            found.setdefault(match[1], []).append(match[2])
        return found

    def _copy(self, select: str, name: str, format_: str, *parameters: object) -> None:
        if on_disk := paths.local(path := self._root + name):
            on_disk.parent.mkdir(parents=True, exist_ok=True)
        # On a disk, no reader then sees half a file.
        options = f"FORMAT {format_}{', USE_TMP_FILE true' * bool(on_disk)}"
        self._session.execute(f"COPY ({select}) TO {literal(path)} ({options})", list(parameters))
