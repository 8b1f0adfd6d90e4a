"""Taking a long `IN (…)` apart, since DuckDB's time to turn one into JSON or back is quadratic."""

import hashlib

import duckdb

from dagster_lakechecks.sql.forms import Node

MOST_ITEMS = 500
_CONSTANTS = (duckdb.token_type.string_const, duckdb.token_type.numeric_const)


def is_list(node: Node) -> bool:
    return node.get("type") in ("COMPARE_IN", "COMPARE_NOT_IN")


def marker_for(text: str) -> str:
    return f"list_{hashlib.sha256(text.encode()).hexdigest()}"


def cut_out(sql: str) -> tuple[str, dict[str, list[str]]]:
    """The SQL with a name in place of each long run of constants, and each run in parts."""
    if sql.count(",") < MOST_ITEMS:
        return sql, {}
    tokens, raw = duckdb.tokenize(sql), sql.encode()
    starts = [start for start, _ in tokens] + [len(raw)] * 2

    def text(first: int, end: int) -> str:
        return raw[starts[first] : starts[end]].decode()

    kept, runs, done, at = [], {}, 0, 2
    while at < len(tokens):
        end = at
        if text(at - 1, at).strip() == "(" and text(at - 2, at - 1).strip().lower() == "in":
            while end + 1 < len(tokens) and tokens[end][1] in _CONSTANTS:
                if raw[starts[end + 1]] != ord(","):
                    break
                end += 2
        if end - at > 2 * MOST_ITEMS:
            firsts, marker = range(at, end, 2 * MOST_ITEMS), marker_for(text(at, end))
            runs[marker] = [text(first, min(first + 2 * MOST_ITEMS, end) - 1) for first in firsts]
            kept += [raw[done : starts[at]].decode(), marker]
            done = starts[end - 1]
        at = end + 1
    return "".join([*kept, raw[done:].decode()]), runs
