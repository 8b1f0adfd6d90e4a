"""Reading a SQLite catalog that this user may not write, through a private copy.

In WAL mode even a reader must make files beside the catalog. SQLite's `immutable` avoids that,
but then misses a writer's commits and can read half of one. So the catalog is copied while nobody
writes it, and again whenever it has changed. DuckDB reopens the file for each transaction.
"""

import logging
import os
import shutil
import sqlite3
import tempfile
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dagster_lakechecks.catalog.config import LakeConfig
from dagster_lakechecks.model.errors import LakeUnavailable, LockTimeout

log = logging.getLogger(__name__)

_SUFFIXES = ("", "-wal", "-journal")

_copies: dict[Path | None, "_Copy"] = {}
"""They last as long as the process, since a relation can outlive its lake."""


def file_to_attach(config: LakeConfig) -> Path | None:
    file = config.file
    if file and config.read_only and config.backend == "sqlite" and not is_writable(file):
        copy = _copies.get(file) or _copies.setdefault(file, _Copy(file))
        copy.renew(config.lock_timeout)
        return copy.file
    return file


def renew(config: LakeConfig) -> None:
    if config.read_only and (copy := _copies.get(config.file)):
        copy.renew(config.lock_timeout)


def warn_of_kept_connection(config: LakeConfig) -> None:
    if config.read_only and config.file in _copies:
        log.warning(
            "This user can't write to the lake at %s, so its catalog is read from a copy. This "
            "connection may miss later commits. Ask the lake for a new one to see them.",
            config,
        )


def is_writable(file: Path) -> bool:
    """With only the folder writable, a reader would leave files that lock the owner out."""
    effective = os.access in os.supports_effective_ids
    return all(os.access(path, os.W_OK, effective_ids=effective) for path in (file, file.parent))


class _State(NamedTuple):
    suffix: str
    inode: int
    size: int
    written_ns: int


class _Copy:
    def __init__(self, source: Path) -> None:
        self._source = source
        self._folder = tempfile.TemporaryDirectory(prefix="lakechecks-catalog-")
        self._copied: list[_State] | None = None
        self._copied_ns = 0
        self._opened: dict[tuple[int, int], BinaryIO] = {}
        self._renewing = threading.Lock()
        self.file = Path(self._folder.name, "catalog.sqlite")

    def renew(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        try:
            with self._renewing:
                while not self._is_of(state := self._state()) and not self._copy(state):
                    if time.monotonic() >= deadline:
                        raise LockTimeout(
                            f"For {timeout:g} s, {self._source} changed too often to be copied. "
                            "Try again, raise lock_timeout, or get write access to its folder."
                        )
        except (OSError, sqlite3.Error) as error:
            raise LakeUnavailable(f"The catalog {self._source} can't be read: {error}") from None

    def _is_of(self, state: list[_State]) -> bool:
        """A forked process shares the file, and may have put an older copy there."""
        return state == self._copied and self.file.stat().st_mtime_ns == self._copied_ns

    def _state(self) -> list[_State]:
        found = []
        for suffix in _SUFFIXES:
            try:
                stat = Path(f"{self._source}{suffix}").stat()
            except FileNotFoundError:
                if not suffix:
                    raise
                continue
            if stat.st_size or not suffix:  # another reader makes an empty log
                found.append(_State(suffix, stat.st_ino, stat.st_size, stat.st_mtime_ns))
        return found

    def _copy(self, state: list[_State]) -> bool:
        """False if a writer interfered. Else SQLite recovers the copy, as after a crash."""
        _wait_for_clock_tick(max(each.written_ns for each in state))
        with tempfile.TemporaryDirectory(dir=self._folder.name) as folder:
            draft = Path(folder, "draft")
            with suppress(FileNotFoundError):  # the comparison below notices that
                with draft.open("wb") as target:
                    shutil.copyfileobj(self._rewound_source(), target)
                for each in state[1:]:
                    shutil.copyfile(f"{self._source}{each.suffix}", f"{draft}{each.suffix}")
            if self._state() != state:
                return False
            with closing(sqlite3.connect(draft)) as connection:
                connection.execute("PRAGMA journal_mode = DELETE")  # makes one file of them
            written_ns = draft.stat().st_mtime_ns
            draft.replace(self.file)
        self._copied, self._copied_ns = state, written_ns
        return True

    def _rewound_source(self) -> BinaryIO:
        """It is never closed, as that would drop the locks of any writer in this process."""
        if not (source := self._opened.get((os.getpid(), self._source.stat().st_ino))):
            source = self._source.open("rb", buffering=0)
            self._opened[os.getpid(), os.fstat(source.fileno()).st_ino] = source
        source.seek(0)
        return source


def _wait_for_clock_tick(written_ns: int) -> None:
    """A file's time moves in steps, and a second write within one step would not show."""
    step = 0.02 if written_ns % 10**9 else 2.0
    if abs(time.time() - written_ns / 1e9) < step:
        time.sleep(step)
