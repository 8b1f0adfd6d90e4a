from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from dagster_lakechecks import Lake, rules
from tests.audit.stories import expire, set_extra_info, tell_cars_story
from tests.support import latest_snapshot, outside, rows, stamp, table


def problems(lake, **options):
    return {(f.snapshot_id, f.verdict, f.about, f.subject) for f in lake.verify(**options).problems}


def files_of(lake, name):
    return [Path(row[0]) for row in rows(lake, f"FROM ducklake_list_files('lake', '{name}')")]


def hide_the_failure(document):
    document["checks_failed"] = []
    document["lakechecks"]["status"] = "passed"


@pytest.mark.e2e
def test_a_rewritten_stamp_is_found(lake, lake_options, cars):
    at = tell_cars_story(lake, cars)

    def notes_after(rewrite, hide=False):
        document = stamp(lake, at.flagged)
        rewrite(document["lakechecks"], document["lakechecks"]["checks"][0])
        if hide:
            hide_the_failure(document)
        set_extra_info(lake_options["path"], at.flagged, document)
        found = lake.verify(since=at.flagged)
        set_extra_info(lake_options["path"], at.flagged, original)
        assert found.status == "failed"
        assert {finding.snapshot_id for finding in found.problems} == {at.flagged}
        return " ".join(finding.note for finding in found.problems)

    original, copied = stamp(lake, at.flagged), stamp(lake, at.ruled)["lakechecks"]
    clean = {"status": "passed", "n_fail": 0, "n_new": 0}
    assert "0 failing rows, and the view returns 1" in notes_after(
        lambda _, check: check.update(clean), hide=True
    )
    assert "own count of 1" in notes_after(lambda _, c: c.update(status="passed"))
    assert "gives no count" in notes_after(
        lambda _, check: check.update(status="skipped", n_fail=None), hide=True
    )
    assert "leaves it out" in notes_after(lambda body, _: body["checks"].pop(0), hide=True)
    assert "checks give 'failed'" in notes_after(lambda b, _: b.update(status="passed"))
    assert "checks_failed" in notes_after(lambda *_: None, hide=True)
    assert "another rule" in notes_after(lambda _, check: check.update(rule="v1:0"))
    assert "no such check" in notes_after(lambda _, check: check.update(check="invented"))
    assert "cars has 34" in notes_after(lambda _, check: check.update(n_checked=3400))
    assert "yet the load was" in notes_after(lambda _, check: check.update(action="reject"))
    assert "same commit_id" in notes_after(lambda body, _: body.update(copied), hide=True)


def test_an_ungated_commit_is_reported_and_a_borrowed_stamp_does_not_hide_it(lake, lake_options):
    lake.write("t", table(a=[1, 2]), checks=[rules.not_null("a")])
    gated = lake.write("t", table(a=[3]), mode="append").snapshot_id
    outside(lake, "UPDATE t SET a = 9 WHERE a = 1")
    ungated = latest_snapshot(lake)
    (finding,) = [f for f in lake.verify() if f.verdict != "verified"]
    assert (finding.snapshot_id, finding.verdict) == (ungated, "ungated")

    borrowed = stamp(lake, gated)
    borrowed["lakechecks"]["commit_id"] = "0" * 32
    set_extra_info(lake_options["path"], ungated, borrowed)
    assert problems(lake) == {(ungated, "differs", "stamp", None)}


def test_what_cannot_be_counted_again_is_never_verified(lake):
    checks = [
        rules.freshness("at", "1 day", name="fresh"),
        rules.expression("bare_clock", '"at" < current_date + 9'),
        rules.query("sampled", "FROM (FROM t USING SAMPLE 1) WHERE false"),
        rules.batch_size(min=1, name="sized"),
        rules.relationships("a", "absent", name="early", severity="warn"),
        rules.not_null("a", name="plain"),
    ]
    batch = table(a=[1], at=[datetime.now(UTC)])
    first = lake.write("t", batch, checks=checks).snapshot_id
    verdicts = {finding.subject: finding.verdict for finding in lake.verify()}
    assert verdicts == {**{rule.name: "unverifiable" for rule in checks}, "plain": "verified"}

    lake.write("t", batch, mode="append")
    expire(lake, first)
    (finding,) = [finding for finding in lake.verify() if finding.snapshot_id == first]
    assert (finding.verdict, "expired" in finding.note) == ("unverifiable", True)


def test_a_nan_that_the_files_statistics_miss_is_counted(lake):
    batch = table(x=[1.0] * 200_000 + [float("nan")] + [1.0] * 100_000)
    lake.write("t", batch, checks=[rules.expression("small", "x <= 10", severity="warn")])
    assert [(finding.verdict, finding.counted) for finding in lake.verify()] == [("verified", 1)]


@pytest.mark.e2e
def test_a_swapped_or_lost_file_is_found_though_the_caches_are_warm(lake_options):
    with Lake(**lake_options, digest=True) as lake:
        at = lake.write("t", table(a=[1, 2, 3]), checks=[rules.expression("small", "a < 5")])
        at = at.snapshot_id
        for name, values in {"benign": [1, 2, 4], "bad": [1, 2, 7], "long": [1] * 999}.items():
            lake.write(name, table(a=values))
        assert rows(lake, "SELECT sum(a) FROM t") == [(6,)]
        assert lake.verify().status == "verified"
        (file,) = files_of(lake, "t")
        digest = (at, "differs", "digest", "t")

        file.write_bytes(files_of(lake, "benign")[0].read_bytes())
        assert problems(lake) == {digest}
        # The catalog's statistics still say that no value is above 3.
        file.write_bytes(files_of(lake, "bad")[0].read_bytes())
        assert problems(lake) == {digest, (at, "differs", "check", "small")}
        file.write_bytes(files_of(lake, "long")[0].read_bytes())
        assert (at, "damaged", "files", "t") in problems(lake)

        subjects = {"files": "t", "check": "small", "digest": "t"}
        for spoil in (lambda: file.write_bytes(b"no parquet"), file.unlink):
            spoil()
            assert problems(lake) == {(at, "damaged", *pair) for pair in subjects.items()}
        assert f"{file} is lost" in str(lake.verify())

        files_of(lake, "bad")[0].unlink()
        for rules_file in file.parents[2].glob("_lakechecks/rules/*.parquet"):
            rules_file.unlink()
        assert "snapshot's rules can't be read" in str(lake.verify())


def test_files_are_still_watched_once_their_snapshots_have_expired(lake_options):
    with Lake(**lake_options, digest=True) as lake:
        for name, value in (("t", 0), ("t", 1), ("u", 2)):
            lake.write(name, table(a=[value]))
        for _ in range(2):  # the latest snapshot never expires
            lake.upkeep(keep=timedelta(0))
        assert lake.verify().counts == {"unverifiable": 3}

        files_of(lake, "u")[0].replace(files_of(lake, "t")[0])
        assert {problem[1:] for problem in problems(lake)} == {
            ("differs", "digest", "t"),
            ("damaged", "digest", "u"),
            ("damaged", "files", "u"),
        }
        for file in lake_options["path"].glob("data/_lakechecks/snapshots/*.parquet"):
            file.unlink()
        assert "_lakechecks.snapshots: damaged" in str(lake.verify())


@pytest.mark.parametrize("backend", ["postgres+s3"])
def test_a_file_that_was_swapped_in_object_storage_is_found(lake):
    at = lake.write("t", table(a=[1, 2]), checks=[rules.not_null("a", name="whole")]).snapshot_id
    assert rows(lake, "SELECT sum(a) FROM t") == [(3,)]
    ((path, *_),) = rows(lake, "FROM ducklake_list_files('lake', 't')")
    outside(lake, f"COPY (SELECT range AS a FROM range(99)) TO '{path}'")
    assert (at, "damaged", "files", "t") in problems(lake)


def test_the_digest_ignores_order_and_counts_repeats_types_and_nulls(lake_options):
    with Lake(**lake_options, digest=True) as lake:

        def digest(**columns):
            return lake.write("t", table(**columns), on_schema_change="follow").writes[0].digest

        assert digest(a=["x", "y"], b=["", None]) == digest(a=["y", "x"], b=[None, ""])
        different = [
            digest(a=["x", "y"], b=["", None]),
            digest(a=["x", "y"], b=[None, ""]),
            digest(a=["x", "y"], b=["", "NULL"]),
            digest(a=["1", "1", "2"]),
            digest(a=["1", "2", "2"]),
            digest(a=["2"]),
            digest(a=[2]),
            digest(a=pa.array([], pa.int64())),
        ]
        assert len(set(different)) == len(different)


@pytest.mark.e2e
def test_honest_commits_of_every_kind_verify_before_and_after_compaction(lake_options):
    def batch(*ids, **more):
        n = len(ids)
        return table(
            id=ids,
            x=[float("nan")] * n,
            at=[datetime(2026, 1, 1, tzinfo=UTC)] * n,
            nested=[{"list": ["a, b", None], "money": Decimal("1.50"), "raw": b"\xff"}] * n,
            **more,
        )

    checks = [
        rules.unique("id"),
        rules.accepted_range("id", max=99, action="quarantine"),
        rules.expression("even", "id % 2 = 0", error_above="90%"),
        rules.relationships("id", "parent", severity="warn"),
        rules.row_count(min=1),
    ]
    with Lake(**lake_options, digest=True, schema="shop") as lake:
        lake.write("parent", table(id=[2, 4]))
        lake.write("t", batch(2, 4), checks=checks)
        lake.write("t", batch(5, 6, 100), mode="append", load_id="one")
        lake.write("t", batch(6, 8, new=[1, 2]), mode="merge", key="id", scope="load")
        lake.write("t", batch(2, new=[3]), partition={"id": 2})
        with lake.transaction() as tx:
            tx.write("parent", table(id=[5]), mode="append")
            tx.sql("DELETE FROM t WHERE id = 4")
        with lake.transaction() as tx:
            tx.sql("ALTER TABLE t DROP COLUMN new")
        lake.retry_quarantined("t", fix={"id": "id - 10"})
        lake.set_policy("even", severity="warn")
        lake.drop_checks("shop__t__row_count")
        before = lake.verify()
        assert before.status == "verified", str(before)

        assert lake.upkeep(grace=timedelta(0)).files_compacted
        assert lake.verify() == before
