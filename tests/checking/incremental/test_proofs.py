import random

import pyarrow as pa
import pytest

from dagster_lakechecks import rules
from dagster_lakechecks.checking.incremental import proofs
from tests.support import outside, rows


@pytest.mark.parametrize(
    "as_key",
    [lambda n: n - 3, lambda n: n * 2**58, str],
    ids=["dense", "sparse", "text"],
)
def test_a_proof_holds_exactly_where_the_view_is_empty(lake, monkeypatch, as_key):
    pick, proved = random.Random(7), []
    prove = proofs.has_no_failure
    monkeypatch.setattr(proofs, "MIN_ROWS", 0)
    monkeypatch.setattr(proofs, "has_no_failure", lambda *a: proved.append(prove(*a)) or proved[-1])

    def keys(n, nulls):
        pairs = [(pick.randint(0, 2), pick.randint(0, 2)) for _ in range(n)]
        pairs = sorted(pairs) if pick.random() < 0.5 else pairs
        a = [None if pick.random() < nulls else as_key(a) for a, _ in pairs]
        b = [b for _, b in pairs]
        return pa.table({"a": pa.array(a, pa.scalar(as_key(1)).type), "b": b})

    lake.write("parent", keys(1, 0))
    checks = [rules.unique("a", "b"), rules.relationships(["a", "b"], to="parent")]
    lake.write("child", keys(1, 0), checks=checks, action="flag")
    outside(
        lake,
        "CREATE VIEW checks.null_fails AS FROM child ANTI JOIN parent USING (a);"
        "CREATE VIEW checks.null_repeats AS SELECT a FROM child GROUP BY a HAVING count(*) > 1",
    )
    for _ in range(6):
        outside(lake, "DELETE FROM parent")
        lake.connection().from_arrow(keys(12, 0.1)).insert_into("parent")
        proved.clear()
        report = lake.write("child", keys(3, 0.2), action="flag").report
        counts = [rows(lake, f"SELECT count(*) FROM checks.{r.name}")[0][0] for r in report]
        assert [result.n_fail for result in report] == counts
        assert proved[:3] == [count == 0 for count in counts[:3]]  # a NULL key sets no bit
