"""Reading the files that people hand to us."""

import json
import sys
from pathlib import Path

from dagster_lakechecks.model.errors import ConfigError


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 as PowerShell writes it. Other encodings can't be told apart."""
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ConfigError(f"{path} can't be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise ConfigError(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8.") from None
