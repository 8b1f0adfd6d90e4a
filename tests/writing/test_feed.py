"""Merging a change feed, with `sequence_by` and `delete_when`."""

import random
from datetime import datetime

import pytest

from dagster_lakechecks import ChecksFailed, ConfigError, InvalidData, QueryFailed, rules
from tests.support import indexing_everything, latest_snapshot, rows, stamp, table

FEED = {"mode": "merge", "key": "id", "sequence_by": "seq", "delete_when": "op = 'D'"}
POSITIVE = rules.accepted_range("n", min=1, name="positive", action="quarantine")


def changes(*listed):
    """Of (id, seq, n), where no n is a delete."""
    ids, seqs, values = zip(*listed, strict=True)
    return table(id=ids, seq=seqs, n=values, op=["D" if n is None else "U" for n in values])


def held(lake, columns="id, seq, n"):
    return rows(lake, f"SELECT {columns} FROM t ORDER BY ALL")


@pytest.mark.every_catalog
def test_the_latest_row_of_a_key_counts_and_an_older_one_never_wins(lake, caplog):
    first = changes((1, 2, 20), (1, 1, 10), (1, 2, 20), (2, 5, 50), (3, 1, 1), (3, 2, None))
    for _ in range(2):
        (write,) = lake.write("t", first, **FEED, checks=rules.batch_size(min=1)).writes
        assert held(lake) == [(1, 2, 20), (2, 5, 50)]
        assert (write.rows, write.rows_left_out, write.rows_quarantined) == (2, 4, 0)
    assert stamp(lake)["lakechecks"]["writes"][0]["rows_left_out"] == 4

    assert not lake.write("t", changes((1, 1, 10), (2, 4, None)), **FEED).changed
    (write,) = lake.write("t", table(id=[2, 9], seq=[5, 1], op=["D", "D"]), **FEED).writes
    assert (held(lake), write.rows, write.rows_removed) == ([(1, 2, 20)], 0, 1)
    assert "clears" not in caplog.text

    lake.write("t", changes((2, 3, 30)), **FEED)  # nothing remembers its delete
    assert held(lake) == [(1, 2, 20), (2, 3, 30)]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.e2e) for n in (1, 2, 3))])
def test_random_feeds_leave_what_a_dict_would_hold(lake, monkeypatch, seed):
    if seed % 2:
        indexing_everything(monkeypatch)
    generator, expected = random.Random(seed), {}
    small = rules.accepted_range("n", max=6, name="small", severity="warn")
    options = {**FEED, "checks": [POSITIVE, small, rules.unique("id")], "max_quarantine": 1.0}
    for turn in range(6):
        events = {
            (generator.randrange(12), turn + generator.randrange(6)): n
            for n in generator.choices([None, None, *range(9)], k=16)
        }
        batch = [(*event, n) for event, n in events.items()]
        n_written = n_aside = 0
        for id_, (seq, n) in {i: (s, events[i, s]) for i, s in sorted(events)}.items():
            if id_ in expected and expected[id_][0] > seq:
                continue
            if n is None:
                expected.pop(id_, None)
            elif n == 0:
                n_aside += 1
            else:
                expected[id_], n_written = (seq, n), n_written + 1
        commit = lake.write("t", changes(*batch, *batch[:2]), **options)
        assert held(lake) == sorted((id_, *row) for id_, row in expected.items())
        (write,) = commit.writes
        assert (write.rows, write.rows_quarantined) == (n_written, n_aside)
        assert write.rows_left_out == len(batch) + 2 - n_written - n_aside
        assert commit.report["small"].n_loaded == len(batch) + 2
        assert commit.report["small"].n_fail == sum(n > 6 for _, n in expected.values())


@pytest.mark.e2e
def test_a_sequence_is_compared_in_the_tables_types_and_column_by_column(lake):
    noon = datetime(2024, 1, 1, 12)
    lake.write("t", table(id=[1, 2, 3], at=[noon, noon, None], step=[5, 5, 5], note=["a"] * 3))
    times = ["2024-01-01T11:00:00", "2024-01-01 13:00:00", *["2024-01-01T12:00:00"] * 2]
    source = table(ID=[1.0, 1.0, 2.0, 3.0], at=times, step=[9, 1, 4, 0])
    lake.write("t", source, mode="merge", key="id", sequence_by=["at", "step"])
    assert held(lake, "id, hour(t.at), step, note") == [
        (1, 13, 1, "a"),
        (2, 12, 5, "a"),
        (3, 12, 0, "a"),
    ]


def test_a_foreign_key_stops_the_delete_of_a_parent(lake):
    lake.write("t", changes((1, 1, 1), (2, 1, 1), (3, 1, 1)), **FEED, checks=POSITIVE)
    lake.write("children", table(id=[1]), checks=rules.relationships("id", "t", name="parent"))
    with pytest.raises(ChecksFailed) as rejected:
        lake.write("t", changes((1, 2, None), (2, 2, 0)), **FEED)
    result = rejected.value.report["parent"]
    assert (result.n_fail, result.n_new, result.method) == (1, 1, "incremental")

    lake.write("t", changes((1, 0, None), (2, 2, 0), (3, 2, None)), **FEED)
    assert held(lake) == [(1, 1, 1), (2, 1, 1)]


@pytest.mark.e2e
def test_a_new_child_of_a_deleted_row_is_quarantined(lake):
    boss = rules.relationships("n", "t", "id", action="quarantine")
    lake.write("t", changes((1, 1, 1), (2, 1, 1)), **FEED, checks=boss)
    lake.write("t", changes((2, 2, None), (3, 2, 2), (4, 2, 1)), **FEED)
    assert held(lake, "id") == [(1,), (4,)]
    assert rows(lake, "SELECT id FROM _quarantine.main__t") == [(3,)]


@pytest.mark.parametrize("sequence_by", ["seq", None])
def test_no_rule_judges_a_delete(lake, sequence_by):
    seen = []

    def watch(batch):
        seen.extend(map(int, batch["id"].to_pylist()))
        return True

    options = {**FEED, "sequence_by": sequence_by, "not_null": "n", "partition": {"n": [1, 2]}}
    options["checks"] = [rules.not_null("n", name="given"), rules.python("watch", watch)]
    lake.write("t", changes((1, 1, 1), (2, 1, 2)), **options)
    outdated = [(3, 1, -1)] if sequence_by else []
    options["checks"].append(rules.expression("positive", "n > 0"))
    lake.write("t", changes((1, 2, None), (3, 2, 1), *outdated), **options, fail_fast=True)
    assert (held(lake, "id"), sorted(seen)) == ([(2,), (3,)], [1, 2, 3])
    if not sequence_by:
        with pytest.raises(ChecksFailed, match=r"(?s)fail_fast stopped.*id=4"):
            lake.write("t", changes((2, 3, None), (4, 3, -1)), **options, fail_fast=True)


def test_a_column_that_only_delete_when_reads_can_stay_out_of_the_table(lake):
    contract = {"id": "INTEGER", "seq": "INTEGER", "n": "INTEGER"}
    lake.write("t", changes((1, 1, 1), (2, 1, 2)), **FEED, contract=contract)
    lake.write("t", changes((1, 2, None), (3, 1, 3)), **FEED, on_schema_change="refuse")
    assert held(lake, "*") == [(2, 1, 2), (3, 1, 3)]
    with pytest.raises(InvalidData, match=r"new columns \('more'\)"):
        lake.write(
            "t", table(id=[2], seq=[2], op=["U"], more=[1]), **FEED, on_schema_change="refuse"
        )

    lake.write("t", table(id=[2, 3], gone=[True, None]), mode="merge", key="id", delete_when="gone")
    assert held(lake, "*") == [(3, 1, 3, None)]


def test_a_feed_that_is_unclear_is_refused_and_nothing_changes(lake):
    lake.write("t", good := changes((1, 1, 1)), **FEED)
    before, upkeep = latest_snapshot(lake), "(FROM ducklake_expire_snapshots('lake')) IS NULL"
    floats = table(id=[1], f=[float("nan")], op=["U"])
    for source, options, error, words in [
        (changes((1, None, 2)), {}, InvalidData, "sequence is NULL or NaN in 1 row"),
        (floats, {"sequence_by": "f"}, InvalidData, "NULL or NaN"),
        (changes((None, 2, None)), {}, InvalidData, "key is NULL"),
        (changes((1, 2, 2), (1, 2, None), (1, 3, 3)), {}, InvalidData, r"same key .*\(1, 2\)"),
        (changes((1, 2, 2), (1, 3, None)), {"sequence_by": None}, InvalidData, "repeats 1 key"),
        (good.drop_columns("seq"), {}, InvalidData, "lacks its sequence_by 'seq'"),
        (good, {"sequence_by": "sequ"}, ConfigError, "sequence_by names 'sequ'"),
        (good.drop_columns("op"), {}, ConfigError, "not a condition on a row of the batch"),
        (good, {"delete_when": "max(n) > 0"}, ConfigError, "not a condition on a row"),
        (good, {"delete_when": "n"}, ConfigError, "gives BIGINT, not true or false"),
        (good, {"delete_when": "op::INTEGER = 1"}, QueryFailed, "delete_when.* raised"),
        (good, {"delete_when": "true); COMMIT; SELECT (1"}, ConfigError, "not valid"),
        (good, {"delete_when": ""}, ConfigError, "not valid"),
        (good, {"delete_when": "id IN (FROM t SELECT id)"}, ConfigError, "row's own columns"),
        (good, {"delete_when": upkeep}, ConfigError, "only reads"),
    ]:
        with pytest.raises(error, match=words):
            lake.write("t", source, **{**FEED, **options})
    assert latest_snapshot(lake) == before


@pytest.mark.e2e
def test_a_feed_opens_only_the_files_that_can_hold_its_keys(lake, tmp_path):
    lake.write("t", changes((1, 1, 1), (2, 1, 1)), **FEED)
    (far,) = tmp_path.rglob("t/*.parquet")
    lake.write("t", changes((7, 1, 1), (8, 5, 1), (9, 1, 1)), **FEED)
    hidden = far.rename(tmp_path / "hidden")
    lake.write("t", changes((7, 2, None), (8, 2, 2), (9, 2, 2)), **FEED)
    hidden.rename(far)
    assert held(lake) == [(1, 1, 1), (2, 1, 1), (8, 5, 1), (9, 2, 2)]


@pytest.mark.e2e
def test_the_feeds_of_one_transaction_see_each_other(lake):
    with lake.transaction() as tx:
        tx.write("t", changes((1, 5, 1), (2, 1, 1)), **FEED, checks=rules.unique("id"))
        tx.write("t", changes((1, 4, 2), (2, 2, None)), **FEED)
    assert held(lake) == [(1, 5, 1)]
