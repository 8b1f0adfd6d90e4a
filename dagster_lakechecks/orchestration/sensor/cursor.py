"""How far the commit sensor has read."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.model.errors import ConfigError


@dataclass(frozen=True)
class Cursor:
    snapshot: int
    """The last commit that was read."""
    time: str | None = None
    """When it was made. Another lake in the same place counts from 0 again."""
    due: Mapping[str, int] = field(default_factory=dict)
    """The assets that the downstream job has yet to run for, and the snapshot of their change."""
    changed: Sequence[Sequence[str]] = ()
    """The tables, assets or not, that have changed since that job last started."""
    round: Sequence[Any] | None = None
    """The last request for the checks that the job waits on. See `hold.Round`."""
    unloaded: Sequence[str] = ()
    """The checks that Dagster had not loaded at the last tick, by folded name."""

    @classmethod
    def parse(cls, text: str) -> Cursor:
        """Its own JSON, or a snapshot id that someone typed in the UI."""
        try:
            given = json.loads(text)
            cursor = cls(**given) if isinstance(given, dict) else cls(given)
        except (ValueError, TypeError):
            cursor = None
        if cursor is None or type(cursor.snapshot) is not int or cursor.snapshot < 0:
            raise ConfigError(
                f"The sensor's cursor {text!r} is not valid. Set it to the id of the last snapshot "
                "that Dagster knows about, or reset it."
            )
        return cursor

    def encode(self) -> str:
        return json.dumps(asdict(self))

    def is_of(self, database: Database) -> bool:
        """False where the catalog was created again, or restored from a backup."""
        found = database.metadata.snapshots(self.snapshot, limit=1)
        if not found:
            return False
        return found[0].id != self.snapshot or self.time in (None, found[0].time.isoformat())
