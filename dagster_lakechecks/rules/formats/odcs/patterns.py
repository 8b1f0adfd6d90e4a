"""A contract's pattern is ECMA-262's and may match anywhere. Ours are RE2's and match it all."""

import re
from contextlib import suppress
from typing import Any

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds.validity import matches

_START, _END = "^(?:", ")$"
# As characters, since the two have no escape for them in common.
_SPACES = "\\v\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff\\s"
_IN_RE2 = {".": "[^\\n\\r\u2028\u2029]", r"\s": f"[{_SPACES}]", r"\S": f"[^{_SPACES}]"}
_ESCAPE = r"\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|\\."
_PARTS = re.compile(rf"\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]|{_ESCAPE}|\.", re.DOTALL)
_WRITTEN_FOR_RE2 = re.compile(r"\(\?[imU]*s|\\Q")


def anchored(whole: str) -> str:
    return f"{_START}{whole}{_END}"


def in_re2(pattern: str) -> str:
    """To RE2 a carriage return would match `.`, and a no-break space would be no space."""

    def part(found: re.Match[str], known: dict[str, str] = _IN_RE2) -> str:
        if (text := found[0]).startswith("["):
            return re.sub(_ESCAPE, lambda inner: part(inner, {r"\s": _SPACES}), text)
        return rf"\x{{{text[2:]}}}" if text[2:] else known.get(text, text)

    return pattern if _WRITTEN_FOR_RE2.search(pattern) else _PARTS.sub(part, pattern)


def matching(column: str, pattern: Any) -> Rule:
    def whole(pattern: str) -> Rule:
        return matches(column, in_re2(pattern), label=f"{column} matches {pattern}")

    as_given = whole(given.text("pattern", pattern))
    if pattern.startswith(_START) and pattern.endswith(_END):
        with suppress(InvalidRule):  # in ^(?:a)|(?:b)$ those parentheses are no pair
            return whole(pattern[len(_START) : -len(_END)])
    is_enclosed = pattern.startswith("^") and pattern.endswith("$") and pattern[-2] != "\\"
    if is_enclosed and "|" not in pattern:
        return as_given
    label = f"{column} has a match of {pattern}"
    return matches(column, f"(?s:.*)(?:{in_re2(pattern)})(?s:.*)", label=label)
