import pytest

from dagster_lakechecks import rules
from tests.support import table


@pytest.fixture
def lake(lake):
    """`t` holds 1 and 2, and takes only positive numbers, each once. It is at snapshot 1."""
    checks = [rules.expression("positive", "x > 0"), rules.unique("x", name="once")]
    lake.write("t", table(x=[1, 2]), checks=checks)
    return lake
