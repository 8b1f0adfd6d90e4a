"""The one kind of cache. A `Gate` has one, and so has the parser, which knows no lake."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")
_SIZE = 32_768


class Memo(dict[Hashable, Any]):
    """It forgets everything once it is full. Threads may share it."""

    def keep(self, key: Hashable, value: T) -> T:
        if len(self) >= _SIZE:
            self.clear()
        self[key] = value
        return value

    def of(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """What a pure function gives."""
        known: T | None = self.get(key := (function, *arguments))
        return self.keep(key, function(*arguments)) if known is None else known
