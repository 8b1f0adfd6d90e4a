import duckdb
import pytest

from dagster_lakechecks.reporting.row_files import save_rows


def test_parquet_keeps_the_values_that_its_own_types_would_change(tmp_path):
    stored_as = {
        "9007199254740993::HUGEINT": "DECIMAL(38,0)",
        "[{'sum': 9007199254740993::UHUGEINT}]": "STRUCT(sum DECIMAL(38,0))[]",
        f"{2**127 - 1}::HUGEINT": "VARCHAR",
        "INTERVAL '2 days'": "INTERVAL",
        "INTERVAL '-2 days'": "VARCHAR",
        "INTERVAL '1192 hours'": "INTERVAL",
        "INTERVAL '1194 hours'": "VARCHAR",
        "union_value(n := 9007199254740993::HUGEINT)": "VARCHAR",
        "[INTERVAL '5 microseconds']": "VARCHAR[]",
        "'12:00:00+02'::TIMETZ": "VARCHAR",
        "'2026-01-01 00:00:00.123456789'::TIMESTAMP_NS": "TIMESTAMP_NS",
        "'=1+1'": "VARCHAR",
    }
    connection, out = duckdb.connect(), str(tmp_path / "rows.parquet")
    rows = connection.sql(f"SELECT {', '.join(stored_as)}")
    save_rows(rows, out)
    kept = connection.read_parquet(out)
    assert (kept.columns, list(map(str, kept.types))) == (rows.columns, list(stored_as.values()))
    as_text = "COLUMNS(*)::VARCHAR"
    assert kept.select(as_text).fetchall() == rows.select(as_text).fetchall()


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    (out := tmp_path / "rows.csv").write_text("old")
    with pytest.raises(duckdb.ConversionException):
        save_rows(duckdb.connect().sql("SELECT ('x' || range)::INTEGER FROM range(2)"), str(out))
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(out, "old")]
