"""A rule that is a Python function."""

import inspect
from collections.abc import Callable
from typing import Any, Unpack

import duckdb
import pyarrow as pa

from dagster_lakechecks.catalog.data_frames import as_pandas, as_polars, class_named
from dagster_lakechecks.model.errors import InvalidData, InvalidRule
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds._kind import FunctionKind, Measurement, NamedOptions, Options

__all__ = ["python"]

_LIBRARIES = {("pyarrow", "Table"), ("pandas", "DataFrame"), ("polars", "DataFrame")}
_LONGEST_NOTE = 1000


def python(name: str, function: Callable[[Any], Any], **options: Unpack[NamedOptions]) -> Rule:
    """A Python function accepts the rows that a load would write.

    The lake stores no code, so the rule holds only for the loads that declare it in `checks`. The
    function gets the whole batch in memory, and may run twice.

    Args:
        name: The check's name.
        function: Takes a `pyarrow.Table`, or the pandas or Polars frame that its annotation names.
            Returns a bool, or a frame of the failing rows. A failed `assert` fails the check. Any
            other exception or return value makes it `errored`. Its docstring is the default label.
        **options: See `help(rules)`.

    Example:
        def outliers(rows: pd.DataFrame) -> pd.DataFrame:
            return rows[rows.fare > 10 * rows.fare.median()]

        plausible = rules.python("plausible", outliers, action="quarantine")
        commit = lake.write("trips", pa.table({"fare": [9, 12, 900]}), checks=[plausible])
        assert commit.report["plausible"].sample == ({"fare": 900},)
    """
    name = given.text("name", name)
    if not callable(function):
        raise InvalidRule(f"rules.python takes a function, not {type(function).__name__}.")
    described = inspect.getdoc(function) if inspect.isfunction(function) else None
    label = " ".join((described or "").partition("\n\n")[0].split()) or f"{name} passes"
    named: Options = {**options, "name": name}
    return Python.rule([], label, named, function=function, takes=_library(name, function))


class Python(FunctionKind, made_by=python):
    def of_rows(self, connection: duckdb.DuckDBPyConnection, select: str) -> Measurement:
        try:
            if self.spec["takes"] == "pandas":
                rows = as_pandas(connection, select)
            else:
                rows = connection.execute(select).to_arrow_table()
                rows = as_polars(rows, self.table) if self.spec["takes"] == "polars" else rows
        except InvalidData as error:
            return Measurement(True, str(error), is_error=True)
        try:
            return _judged(self.spec["function"](rows))
        except Exception as error:
            note = f"{type(error).__name__}: {' '.join(str(error).split())}"[:_LONGEST_NOTE]
            is_error = not isinstance(error, AssertionError)
            return Measurement(True, note.rstrip(": "), is_error=is_error, quotes_values=True)


def _judged(returned: Any) -> Measurement:
    library, kind = class_named(type(returned))
    if kind in ("bool", "bool_") or (kind == "BooleanScalar" and returned.is_valid):
        passed = returned.as_py() if library == "pyarrow" else bool(returned)
        return Measurement(not passed, None if passed else "The function returned False.")
    if (library, kind) not in _LIBRARIES:
        shown = "None" if returned is None else f"a {kind}"
        note = f"The function returned {shown}. Return True, False or the failing rows."
        return Measurement(True, note, is_error=True)
    if len(returned) == 0:
        return Measurement(False, None)
    if library == "pandas":
        returned = returned.copy()
        for name in returned.select_dtypes(object):  # Arrow would overlook a list's mask of NULLs
            returned[name] = returned[name].map(lambda v: v.tolist() if hasattr(v, "mask") else v)
        returned = pa.Table.from_pandas(returned, preserve_index=False)
    rows = returned.to_arrow() if library == "polars" else returned
    return Measurement(True, None, rows=rows if rows.num_columns else None)


def _library(name: str, function: Callable[..., Any]) -> str:
    try:
        signature = inspect.signature(function)
        signature.bind(None)
        annotation = next(iter(signature.parameters.values())).annotation
        if isinstance(annotation, str):
            annotation = next(iter(inspect.signature(function, eval_str=True).parameters.values()))
            annotation = annotation.annotation
    except (TypeError, ValueError, NameError) as error:
        raise InvalidRule(
            f"The function of {name!r} must take the rows as its one argument, with annotations "
            f"that can be resolved in its module: {error}."
        ) from None
    if annotation in (inspect.Parameter.empty, Any):
        return "pyarrow"
    if (named := class_named(annotation)) not in _LIBRARIES:
        raise InvalidRule(
            f"The function of {name!r} can't be given {annotation}. Annotate its argument as "
            "pyarrow.Table, pandas.DataFrame or polars.DataFrame."
        )
    return named[0]
