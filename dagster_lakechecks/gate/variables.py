"""Letting SQL name its author's Python variables, though our functions stand in between.

DuckDB looks for `FROM frame` in the one Python frame that calls it.
"""

import sys
from collections.abc import Callable, Iterable, Mapping
from types import FrameType, ModuleType
from typing import Any

_PACKAGE = __name__.partition(".")[0]
_CALL = compile("_function(*_arguments, **_named)", "<sql>", "eval")
_NO_TABLES = (str, int, float, ModuleType, type(None))


def callers_variables(names: Iterable[str]) -> dict[str, Any]:
    """Those of these names that may hold rows, in the code that has called the library."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        frame = frame.f_back
    scopes = (frame.f_globals, frame.f_locals)
    found = {name: scope[name] for name in set(names) for scope in scopes if name in scope}
    return {n: v for n, v in found.items() if not (callable(v) or isinstance(v, _NO_TABLES))}


def call_among(
    variables: Mapping[str, Any], function: Callable[..., Any], /, *arguments: Any, **named: Any
) -> Any:
    """Call a method of DuckDB's from a frame that has just these variables."""
    return eval(_CALL, dict(variables, _function=function, _arguments=arguments, _named=named))
