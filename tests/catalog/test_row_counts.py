import pytest

from dagster_lakechecks import ChecksFailed, rules
from tests.support import outside, table


@pytest.mark.parametrize("backend", ["sqlite", "duckdb", "postgres"])
def test_rows_that_another_client_deleted_inline_do_not_dilute_a_tolerance(lake):
    lake.write("t", table(id=range(10)))
    outside(lake, "CALL lake.set_option('data_inlining_row_limit', 10)")
    outside(lake, "DELETE FROM t WHERE id > 0")
    lake.add_checks("t", rules.unique("id", error_above="20%"))
    with pytest.raises(ChecksFailed) as rejected:
        lake.write("t", table(id=[0]), mode="append", scope="table")
    assert rejected.value.report["t__id__unique"].n_checked == 2
