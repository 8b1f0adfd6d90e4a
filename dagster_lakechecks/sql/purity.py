"""The functions known to give the same result for the same rows, on any day and any machine.

DuckDB's own `stability` can't serve: it calls `age` and `current_setting` consistent.
"""

from functools import cache

from dagster_lakechecks.sql.syntax import ask_duckdb


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


SCALARS = _words("""
    + - * / // % ** ^ || & | << >> ~ @ ^@ ~~ !~~ ~~* !~~* ~~~ ->> && <@ @>
    abs acos asin atan atan2 bit_count cbrt ceil ceiling cos degrees even exp floor gcd greatest
    isfinite isinf isnan lcm least ln log log10 log2 mod pi pow power radians round round_even sign
    sin sqrt tan trunc xor nullif typeof
    ascii bit_length char_length character_length chr concat concat_ws contains ends_with format
    hex ilike_escape instr lcase left len length length_grapheme levenshtein like_escape lower lpad
    ltrim md5 nfc_normalize not_ilike_escape not_like_escape octet_length position prefix printf
    regexp_extract regexp_extract_all regexp_full_match regexp_matches regexp_replace repeat replace
    reverse right rpad rtrim sha1 sha256 split split_part starts_with str_split string_split
    string_split_regex string_to_array strip_accents strlen strpos substr substring suffix translate
    trim ucase unicode upper
    century date_add date_diff date_part date_sub date_trunc datediff datepart datesub datetrunc day
    dayname dayofmonth dayofweek dayofyear decade epoch epoch_ms epoch_ns epoch_us hour isodow
    isoyear last_day make_date make_time make_timestamp microsecond millisecond minute month
    monthname quarter second strftime strptime time_bucket timezone to_days to_hours to_microseconds
    to_milliseconds to_minutes to_months to_quarters to_seconds to_timestamp to_weeks to_years
    try_strptime week weekday weekofyear year
    array_contains array_extract array_length cardinality list_contains list_extract list_filter
    list_has list_has_all list_has_any list_max list_min list_position list_sort list_transform
    list_unique list_value map_contains map_extract map_keys map_values row struct_extract
    struct_pack unnest
    json_array_length json_exists json_extract json_extract_string json_type json_valid
""")

AGGREGATES = _words("""
    avg bool_and bool_or count count_if count_star countif max mean median min quantile_cont sum
""")
SUMS = _words("avg mean sum")
"""Over floats these depend on the order of the rows."""

WINDOWS = _words("dense_rank lag lead rank rank_dense row_number")

TABLE_FUNCTIONS = _words("generate_series range unnest")
FILE_READERS = _words("""
    glob parquet_scan read_blob read_csv read_csv_auto read_json read_json_auto read_ndjson
    read_parquet read_text read_xlsx
""")

WRITERS = _words("""
    add_data_files cleanup_old_files commit delete_orphaned_files expire_snapshots
    flush_inlined_data merge_adjacent_files rewrite_data_files set_commit_message set_option
    checkpoint force_checkpoint dbgen dsdgen json_execute_serialized_sql
    disable_logging disable_profiling enable_logging enable_profiling truncate_duckdb_logs
    mysql_execute postgres_attach postgres_execute sqlite_attach
""")
"""Table functions that change a database. DuckLake's go by these names, or with `ducklake_`."""
RUNNERS_OF_TEXT = _words("mysql_query postgres_query query sqlite_query")

VIRTUAL_COLUMNS = _words("file_index file_row_number filename rowid snapshot_id")


def is_scalar(function: str) -> bool:
    """Whether a built-in function, pure or not, works on one row at a time."""
    is_known = function in SCALARS or function == "now"  # listing the others takes long
    return is_known or (function not in AGGREGATES and function in _builtin_scalars())


@cache
def _builtin_scalars() -> frozenset[str]:
    rows = ask_duckdb(
        "SELECT function_name FROM duckdb_functions() GROUP BY ALL "
        "HAVING bool_and(function_type = 'scalar')"
    )
    return frozenset(name for (name,) in rows) | {"current_date", "today"}


def is_built_in(function: str) -> bool:
    """A macro of such a name can change any query, even one that does not spell it."""
    return bool(ask_duckdb("FROM duckdb_functions() WHERE lower(function_name) = ?", function))
