"""Keeping credentials out of Dagster's config, which it stores and shows in the UI.

A credential that is given as plain text stays in this process, and the config holds a stand-in.
Every process of a run loads the definitions, and so has its own copy.
"""

import os
import re
import threading
from collections.abc import Mapping
from typing import Any

import dagster as dg

from dagster_lakechecks.catalog import credentials
from dagster_lakechecks.model.errors import ConfigError

_STAND_IN = re.compile(r"<hidden (\d+)>")

_hidden: list[str] = []
_lock = threading.Lock()


def conceal(options: Mapping[str, Any]) -> dict[str, Any]:
    """A lake's options, with a stand-in for each value that is a credential or holds one."""
    return dict(credentials.replace_each(options, _stand_in))


def _stand_in(value: str) -> str:
    if _STAND_IN.fullmatch(value):
        return value
    with _lock:
        if value not in _hidden:
            _hidden.append(value)
        return f"<hidden {_hidden.index(value)}>"


def reveal(value: Any) -> Any:
    """Config as plain values. Outside a run, Dagster has not read its variables yet."""
    if isinstance(value, dg.Config):
        value = dict(value)
    if isinstance(value, Mapping):
        if credentials.names_a_variable(value):  # an EnvVar where Dagster does not know the type
            return _variable(value["env"])
        return {key: reveal(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [reveal(item) for item in value]
    if name := getattr(value, "env_var_name", None):
        text = _variable(name)
        try:
            return int(text) if isinstance(value, int) else text
        except ValueError:
            raise ConfigError(f"The environment variable {name} must be a whole number.") from None
    if isinstance(value, str) and (stand_in := _STAND_IN.fullmatch(value)):
        if int(stand_in[1]) >= len(_hidden):
            raise ConfigError(f"{value} stands for a credential. Give it as a dg.EnvVar.")
        return _hidden[int(stand_in[1])]
    return value


def _variable(name: str) -> str:
    if (text := os.environ.get(name)) is None:
        raise ConfigError(f"The config needs the environment variable {name}. Set it.")
    return text
