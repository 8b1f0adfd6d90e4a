"""Passing the library's warnings and progress on to the Dagster log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from dagster_lakechecks.orchestration.dagster_internals import current_step

_library = logging.getLogger("dagster_lakechecks")


class _Forwarder(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.logs: list[logging.Logger] = []

    def emit(self, record: logging.LogRecord) -> None:
        # Progress comes from a thread of its own, which knows no step.
        step = current_step()
        for log in [step.log] if step else self.logs[-1:]:
            log.log(record.levelno, record.getMessage())


_forwarder = _Forwarder()


@contextmanager
def forwarding_logs() -> Iterator[None]:
    """Outside a run, it does nothing."""
    if (step := current_step()) is None:
        yield
        return
    if _library.level == logging.NOTSET:
        _library.setLevel(logging.INFO)
    _forwarder.logs.append(step.log)
    _library.addHandler(_forwarder)
    try:
        yield
    finally:
        _forwarder.logs.remove(step.log)
        if not _forwarder.logs:
            _library.removeHandler(_forwarder)
