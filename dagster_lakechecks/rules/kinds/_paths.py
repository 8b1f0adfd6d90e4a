"""Dotted names that reach into structs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from dagster_lakechecks.catalog.tables import Column
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql.quoting import literal

OF_OWN_TABLE = ("column", "columns", "by", "groups", "of", "listing")
_OF_OTHER_TABLE = ("fields", "groups")


class Path(NamedTuple):
    """A name that means a field of a struct."""

    name: str
    column: str
    """The struct, as the name begins."""
    of_other: bool = False
    """It is in the table `to`."""


Paths = tuple[Path, ...]


def find(spec: Mapping[str, Any], columns_of: Callable[[bool], Sequence[Column]]) -> Paths:
    """The longest beginning of a name that is a column wins, so the whole name comes first."""
    found = []
    sides = {False: OF_OWN_TABLE, True: _OF_OTHER_TABLE if "to" in spec else ()}
    for of_other, keys in sides.items():
        given = (spec.get(key, ()) for key in keys)
        names = (name for each in given for name in ([each] if isinstance(each, str) else each))
        for name in dict.fromkeys(name for name in names if "." in name):
            types = {fold(column.name): column.type for column in columns_of(of_other)}
            column = name
            while column and fold(column) not in types:
                column = column.rpartition(".")[0]
            if column not in ("", name) and types[fold(column)].startswith("STRUCT("):
                found.append(Path(name, column, of_other))
    return tuple(found)


def parts(paths: Paths, name: str, of_other: bool = False) -> list[str]:
    """The column that a name means, and the fields within it."""
    for path in paths:
        if (path.name, path.of_other) == (name, of_other):
            return [path.column, *name[len(path.column) + 1 :].split(".")]
    return [name]


def within(value: str, fields: Sequence[str]) -> str:
    """With a dot, DuckDB could take the struct for a table of its name."""
    for field in fields:
        value = f"struct_extract({value}, {literal(field)})"
    return value
