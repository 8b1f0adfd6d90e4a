"""Rows as a CSV file for a spreadsheet, or as a Parquet file that keeps each value."""

from pathlib import Path

from duckdb import DuckDBPyRelation

from dagster_lakechecks.reporting.saving import replacing
from dagster_lakechecks.sql.quoting import identifier, literal
from dagster_lakechecks.writing import sqltypes, values
from dagster_lakechecks.writing.conversion import HOURS_THAT_PARQUET_HOLDS
from dagster_lakechecks.writing.sqltypes import Type

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBERS = (*sqltypes.SIGNED, *sqltypes.UNSIGNED, "bignum", "decimal")
_AS_DECIMAL = dict.fromkeys(("hugeint", "uhugeint"), "DECIMAL(38,0)")  # else they'd be doubles
_is_odd_interval = values.ODD_INTERVALS.conditions["interval"]
_LOST_IN_PARQUET = {
    "interval": lambda v: f"({_is_odd_interval(v)} OR hour({v}) >= {HOURS_THAT_PARQUET_HOLDS})",
    **dict.fromkeys(("union", "variant"), lambda v: f"{v} IS NOT NULL"),
    **values.ZONED_TIMES.conditions,
    **dict.fromkeys(_AS_DECIMAL, lambda v: f"{v} IS NOT NULL AND TRY({v}::DECIMAL(38,0)) IS NULL"),
}


def save_rows(rows: DuckDBPyRelation, out: str) -> None:
    """In the format that the suffix names."""
    columns = list(zip(rows.columns, map(Type.of, rows.types), strict=True))
    with replacing(out, (".csv", ".parquet")) as draft:
        if Path(out).suffix.lower() == ".csv":
            cells = (_inert(*column) for column in columns)
            rows.project(", ".join(cells)).write_csv(str(draft), header=True, use_tmp_file=False)
        else:
            cells = (_exact(rows, *column) for column in columns)
            rows.project(", ".join(cells)).write_parquet(str(draft), use_tmp_file=False)


def _inert(name: str, type_: Type) -> str:
    """With an apostrophe before all that a spreadsheet would take for a formula."""
    text = f"CAST({identifier(name)} AS VARCHAR)"
    is_formula = f"ascii({text}) IN ({', '.join(literal(ord(c)) for c in _FORMULA_STARTS)})"
    if type_.kind in sqltypes.FLOATS:
        is_formula += f" AND NOT isfinite({identifier(name)})"
    if type_.kind not in _NUMBERS:
        text = f"CASE WHEN {is_formula} THEN '''' || {text} ELSE {text} END"
    header = f"'{name}" if name.startswith(_FORMULA_STARTS) else name
    return f"{text} AS {identifier(header)}"


def _exact(rows: DuckDBPyRelation, name: str, type_: Type) -> str:
    """As text, if the column has a value that its type in Parquet can't hold."""
    column = identifier(name)
    lost = sqltypes.any_leaf(column, type_, _LOST_IN_PARQUET)
    if lost is None:
        return column
    as_text = dict.fromkeys(_LOST_IN_PARQUET, "VARCHAR")
    kept = type_.with_leaves(as_text if len(rows.filter(lost).limit(1)) else _AS_DECIMAL)
    return f"CAST({column} AS {kept}) AS {column}"
