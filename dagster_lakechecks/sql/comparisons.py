"""Finding the text in a rule that can't be read as its column's type.

DuckDB binds such a comparison, and fails only at the first row, so an empty table hides it.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import duckdb

from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.forms import constant
from dagster_lakechecks.sql.quoting import literal
from dagster_lakechecks.sql.syntax import Node
from dagster_lakechecks.sql.trees import ELSEWHERE, alias_of, table_of


def why_unreadable(tree: Node, types_of: Callable[[TableName], Mapping[str, str]]) -> str | None:
    """It looks at each filter on a single table. `types_of` gives the SQL type of each column."""
    for query in syntax.walk(tree):
        source = query.get("from_table") or {}
        if source.get("type") != "BASE_TABLE" or source["column_name_alias"] or ELSEWHERE in source:
            continue
        compared = list(_compared_with_text(query["where_clause"]))
        if not compared or not source["catalog_name"]:
            continue
        own_name = fold(alias_of(source))
        types = {fold(name): type_ for name, type_ in types_of(table_of(source)).items()}
        for (*qualifiers, column), texts in compared:
            type_ = types.get(fold(column), "VARCHAR")
            if type_ == "VARCHAR" or list(map(fold, qualifiers)) not in ([], [own_name]):
                continue
            if (text := _first_unreadable(texts, type_)) is not None:
                hint = " Write a date as YYYY-MM-DD." if type_.startswith(_DATED) else ""
                return f"{text!r} can't be read as {type_}, the type of column {column!r}.{hint}"
    return None


_DATED = ("DATE", "TIMESTAMP")


def _compared_with_text(condition: Node | None) -> Iterator[tuple[list[str], list[str]]]:
    for node in syntax.walk(condition, _is_out_of_reach):
        if str(node.get("type")).startswith("COMPARE_"):
            sides = [node.get(key) for key in ("left", "right", "input", "lower", "upper")]
            operands = [*filter(None, sides), *node.get("children", ())]
            columns = [o["column_names"] for o in operands if o["class"] == "COLUMN_REF"]
            texts = [value for value in map(constant, operands) if isinstance(value, str)]
            # Beside another value, text is read as the type that the two have in common.
            if len(columns) == 1 and 0 < len(texts) == len(operands) - 1:
                yield columns[0], texts


def _is_out_of_reach(node: Node) -> bool:
    """Where a name may mean another thing, or where the SQL chooses by the column's type."""
    choices = syntax.walk([check["when_expr"] for check in node.get("case_checks", ())])
    return (
        node.get("class") in ("SUBQUERY", "LAMBDA")
        or node.get("type") == "OPERATOR_TRY"
        or any(part.get("function_name") == "typeof" for part in choices)
    )


def _first_unreadable(texts: list[str], type_: str) -> str | None:
    listed = ", ".join(map(literal, texts))
    read = f"TRY_CAST(x AS {type_})"
    unreadable = f"{read} IS NULL"
    if type_.endswith(("INT", "INTEGER")) or type_.startswith("DECIMAL"):  # '1.5' would mean 2
        unreadable += f" OR TRY_CAST({read}::VARCHAR AS DOUBLE) != TRY_CAST(x AS DOUBLE)"
    with suppress(duckdb.Error):  # a type that only the lake knows
        query = f"FROM unnest([{listed}]) AS t(x) WHERE {unreadable} LIMIT 1"
        for (text,) in syntax.ask_duckdb(query):
            return str(text)
    return None
