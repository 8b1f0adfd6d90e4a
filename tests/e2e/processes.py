"""The long-running programs of an end-to-end test, and waiting for what they do."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support import ROOT

PROGRAMS = Path(sys.executable).parent
# Only a fault waits this long, so it can suit the slowest machine.
PATIENCE = 600


def colour(page, check):
    """On the Checks tab of Dagster's UI."""
    row = page.locator("[class*=checkRow]", has=page.get_by_title(check, exact=True))
    return re.search(r"accent-(\w+)", row.get_by_role("img").first.get_attribute("style"))[1]


def dagster_home(folder):
    folder.mkdir()
    settings = (ROOT / "example_defs" / "dagster.yaml").read_text()
    slow_start = f"code_servers:\n  local_startup_timeout: {PATIENCE}\n"
    (folder / "dagster.yaml").write_text(settings + slow_start)
    return folder


@dataclass(frozen=True)
class Program:
    process: subprocess.Popen
    log: Path

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, find, what):
        """Give the first true result of `find`, for as long as the program lives."""
        deadline = time.monotonic() + PATIENCE
        while not (found := find()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise AssertionError(f"Waited in vain for {what}.\n{self.output[-8000:]}")
            time.sleep(1)
        return found


@contextmanager
def running(name, *arguments, log, variables, folder=ROOT):
    with log.open("wb") as output:
        process = subprocess.Popen(
            [PROGRAMS / name, *map(str, arguments)],
            cwd=folder,
            env={**os.environ, **{key: str(value) for key, value in variables.items()}},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield Program(process, log)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(15)
        with suppress(ProcessLookupError):  # the children that it left behind
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
