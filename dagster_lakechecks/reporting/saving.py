"""Writing a file whole, or not at all."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.typed import require_type


@contextmanager
def replacing(out: str | os.PathLike[str], suffixes: Sequence[str]) -> Iterator[Path]:
    """Gives a draft, which becomes `out` if the block ends well. A bad path fails before it."""
    require_type("out", out, str | os.PathLike)
    if "://" in os.fspath(out):
        raise ConfigError("The file to write must be a local one, not a URL.")
    path = Path(out).expanduser()
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"{out} must end in {' or '.join(suffixes)}.")
    try:
        path = path.resolve()  # so that a link stays one
        if path.is_dir():
            raise ConfigError(f"{out} is a folder. Name a file.")
        if not path.parent.is_dir():
            raise ConfigError(f"{out} can't be written: there is no folder {path.parent}.")
        draft = path.with_name(f".lakechecks-{uuid.uuid4().hex}")
        draft.touch(path.stat().st_mode if path.exists() else 0o666)  # it may hold private rows
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"{out} can't be written: {error.strerror}.") from None
