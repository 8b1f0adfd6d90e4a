"""`rules.from_dbt`."""

import os
from pathlib import Path

from dagster_lakechecks.rules.formats.imported import Imported


def from_dbt(path: str | os.PathLike[str], *, schema: str | None = None) -> Imported:
    return read(Path(path), schema).with_warning()


def read(path: Path, schema: str | None = None) -> Imported:
    """`schema` is that of the tables for which the file names none."""
    raise NotImplementedError
