"""Feeds, partitions, waivers, resends, retries and renames, in any order, agree with a ledger.

`LAKECHECKS_ROUNDS=20 LAKECHECKS_SEED=7` searches longer, and elsewhere. A failure prints its steps.
"""

import os
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import product
from typing import NamedTuple

import pyarrow as pa
import pytest

from dagster_lakechecks import ChecksFailed, ConfigError, InvalidData, Lake, rules
from tests.exactness.ledger import Ledger, Load, Row

DAYS = [date(2024, 1, day) for day in (1, 2, 8, 9)]
TYPES = dict.fromkeys(Row._fields, pa.int32())
TYPES |= {"day": pa.date32(), "place": pa.struct([("zip", pa.int32())]), "gone": pa.bool_()}
DEFINITION = "id INT, seq INT, day DATE, shop INT, amount INT, place STRUCT(zip INT), gone BOOLEAN"
VOLUME = {"max_drop": 0.7, "max_spike": 2, "history": 3, "min_history": 2}
RULES = {
    "positive": rules.accepted_range("amount", min=0, action="quarantine"),
    "known_shop": rules.relationships("shop", to="shops", field="id", name="known_shop"),
    "short_zip": rules.accepted_range("place.zip", max=9, name="short_zip"),
    "not_empty": rules.row_count(min=1, per="partition", name="not_empty"),
    "has_zips": rules.null_rate("place.zip", max=0.5, per="partition", name="has_zips"),
    "shop_total": rules.aggregate(
        "amount", "sum", max=15, per="partition", by="shop", name="shop_total"
    ),
    "volume": rules.volume_change(**VOLUME, name="volume"),
    "weekly_volume": rules.volume_change(
        **VOLUME, same_weekday=True, severity="warn", name="weekly_volume"
    ),
}
FIXES = {
    "amount": ("abs({})", abs),
    "place": ("{{'zip': 1}}", lambda _: (1,)),
    "shop": ("NULL::INTEGER", lambda _: None),
}
STEPS = [
    *("batch", "one partition", "partitions", "empty partition", "feed", "parent's delete"),
    *("waiver", "retry", "resend", "resend with fix", "resend with waiver"),
]
WANTED = {
    *product(STEPS, ["landed", "rejected"]),
    *product(RULES, ["passed", "failed"]),
    *product(["rename_table", "rename_column"], ["landed", "refused"]),
    *product(["resend"], ["replace overtaken", "merge overtaken", "append overtaken"]),
    *product(["resend"], ["lost a column", "sent already"]),
    *product(["superseded by"], ["replace", "merge", "retry"]),
}


class Step(NamedTuple):
    shows: list[tuple[str, str]]
    """What it is an example of, by the ledger. `play` fails if the lake does otherwise."""
    text: str
    play: Callable[[], None]


@dataclass
class Kept:
    id: str
    load: Load
    since: int
    """The length of the ledger's log when it was rejected."""
    columns: dict[str, str]
    renamed: set[str] = field(default_factory=set)
    resent: bool = False


class History:
    """Each public method but the first draws a step, or gives None where it has none."""

    def __init__(self, lake, seed):
        self.lake, self.random, self.ledger = lake, random.Random(seed), Ledger()
        self.tables = {table: table for table in self.ledger.rows}
        self.columns = {table: {name: name for name in TYPES} for table in self.tables}
        self.kept, self.seen, self.n_steps, self.has_quarantine = [], Counter(), 0, False
        with lake.transaction() as tx:  # by SQL, which is no load for `volume_change` to remember
            for table in self.tables:
                tx.sql(f"CREATE TABLE {table} ({DEFINITION})")
        lake.add_checks("sales", list(RULES.values()))
        self.reader = lake.connection()

    def play_a_round(self):
        draws = [self.load_sales, self.resend] * 4 + [self.feed_sales, self.feed_shops] * 2
        draws = self.random.sample([*draws, self.rename], len(draws) + 1)
        first, *later = sorted(self.random.choices(range(len(draws)), k=3))
        for place in reversed(later):
            draws.insert(place, self.retry)
        draws.insert(first, self.fill_quarantine)
        for draw in draws:
            # Drawing is cheap and playing is not, so mostly play the rarest of many.
            if steps := [step for _ in range(self._one(2, 30, 30)) if (step := draw())]:
                step = min(steps, key=lambda step: min(self.seen[each] for each in step.shows))
                print(step.text)
                step.play()
                self._compare_tables()
                self.seen.update(step.shows)
                self.n_steps += 1
        found = [(each.id, each.resent) for each in reversed(self.lake.rejections())]
        assert found == [(kept.id, kept.resent) for kept in self.kept]

    def load_sales(self):
        mode = self._one("replace", "replace", "append", "merge")
        days = self.random.sample(DAYS, self._one(0, 1, 1, 2, 3))
        rows = [self._row(d) for d in days or [None] for _ in range(self._one(0, 1, 2, 2, 3, 3))]
        if mode == "merge":
            rows = {row.id: row for row in rows}.values()
        return self._write(Load("sales", mode, tuple(rows), tuple(days)))

    def fill_quarantine(self):
        """A good row and a bad row of each key, so that a retry meets older and newer ones."""
        good = [self._row()._replace(amount=1, place=(1,), shop=None) for _ in range(3)]
        bad = [self._row(amount=-2)._replace(id=row.id) for row in good]
        step = self._write(Load("sales", "append", (*good, *bad)))
        return step if ("batch", "landed") in step.shows else None

    def feed_sales(self):
        days = self.random.sample(DAYS, self._one(0, 0, 1, 2))
        return self._feed(
            "sales", [self._row(self._one(*days or DAYS)) for _ in range(self._one(2, 3, 5))], days
        )

    def feed_shops(self):
        rows = [self._row()._replace(id=self._one(0, 1, 2)) for _ in range(self._one(2, 4))]
        return self._feed("shops", rows, ())

    def resend(self):
        if not self.kept:
            return None
        number = max(0, len(self.kept) - self._one(1, 1, 1, 2, 2, 3, 4, 6))
        kept, ledger = self.kept[number], self.ledger
        fixed = self._one((), (), tuple(FIXES), ("place", "shop"))
        load = replace(kept.load, rows=_fixed(kept.load.rows, fixed))
        waive = self._waiver(ledger.load(load))
        load = replace(load, waive=load.waive | waive)
        text = f"resend {number}, fixing {fixed}: {load}"

        def send():
            fix = _fix(fixed, kept.columns)
            return self.lake.resend(kept.id, fix=fix, waive=self._reasons(waive))

        # A kept waiver does not follow its rule's default name, and the lake can't tell what
        # happened to a key or a partition while its column had another name.
        if "positive" in kept.load.waive and kept.renamed & {"sales", "amount"}:
            return None
        is_whole = kept.columns == self.columns[load.table]
        if is_whole and kept.renamed & {"id", "seq", "day"}:
            return None
        if kept.resent:
            return _refused(("resend", "sent already"), text, send, "resent already")
        if not is_whole:
            return _refused(("resend", "lost a column"), text, send, "no longer has")
        if ledger.has_overtaken(load, number, kept.since):
            return _refused(("resend", f"{load.mode} overtaken"), text, send, "a later load")
        kinds = {"resend": True, "resend with fix": fixed, "resend with waiver": waive}

        def then(rejection):
            kept.resent = not rejection

        return self._judged(ledger.load(load, number), kinds, text, send, then)

    def retry(self):
        days, fixed = self.random.sample(DAYS, self._one(1, 4)), self._one((), ("amount",), FIXES)
        taken, ledger = self.ledger.take_back(days)
        if not taken:
            return None
        mode, names = self._one("append", "merge"), self.columns["sales"]
        load = Load(
            "sales", mode, _fixed(taken, fixed), is_sequenced=mode == "merge", is_retry=True
        )
        options = {"key": names["id"], "sequence_by": names["seq"]} if mode == "merge" else {}
        options["where"] = " OR ".join(f"{names['day']} = '{day}'" for day in days)

        def send():
            table = self.tables["sales"]
            return self.lake.retry_quarantined(table, fix=_fix(fixed, names), **options)

        if mode == "merge" and len({(r.id, r.seq) for r in load.rows}) < len(set(load.rows)):
            return _refused(("retry", "tied"), str(load), send, "same key and seq", InvalidData)
        return self._judged(ledger.load(load), {"retry": True}, str(load), send)

    def rename(self):
        """To a name that is taken, and then to a free one, which may be the first again."""
        table = self._one("sales", "sales", "shops")
        if self._one(True, False, False):
            kind, names, first, subject = "rename_table", self.tables, table, ()
        else:
            kind, names, subject = "rename_column", self.columns[table], [self.tables[table]]
            first = self._one(*names) if table == "sales" else "id"
        new = f"new_{first}" if names[first] == first else first
        taken = next(name for name in names.values() if name != names[first])

        def play():
            with pytest.raises(ConfigError, match="already has"):
                getattr(self.lake, kind)(*subject, names[first], taken)
            getattr(self.lake, kind)(*subject, names[first], new)
            names[first] = new
            for kept in self.kept:
                kept.renamed.add(first)

        shows = [(kind, "refused"), (kind, "landed"), ("renamed", f"{table}.{first}")]
        return Step(shows, f"{kind} {table} {names[first]} {new}", play)

    def _feed(self, table, rows, days):
        is_sequenced, has_deletes = self._one(*[(True, True)] * 3, (True, False), (False, True))
        rows = [*{(row.id, is_sequenced and row.seq): row for row in rows}.values()]
        rows += rows[: is_sequenced and self._one(0, 1)]  # an exact duplicate
        load = Load(table, "merge", tuple(rows), tuple(days), None, is_sequenced, has_deletes)
        return self._write(load)

    def _write(self, load):
        scope, names = self._one(*["load"] * 5, "table"), self.columns[load.table]
        load = replace(load, scope=scope, business_date=self._one(*DAYS))
        load = replace(load, waive=self._waiver(self.ledger.load(load)))
        outcome = self.ledger.load(load)

        def send():
            return self.lake.write(
                self.tables[load.table],
                self._arrow(load.table, load.rows),
                mode=load.mode,
                key=names["id"] if load.mode == "merge" else (),
                sequence_by=names["seq"] if load.is_sequenced else (),
                delete_when=names["gone"] if load.has_deletes else None,
                partition={names["day"]: list(load.days)} if load.days else None,
                business_date=load.business_date,
                scope=scope,
                waive=self._reasons(load.waive),
            )

        def then(rejection):
            if rejection:
                kept = Kept(rejection.rejection_id, load, len(self.ledger.log), dict(names))
                self.kept.append(kept)

        is_sales = load.table == "sales"
        deleted = {row.id for row in outcome.removed} - {row.id for row in outcome.added}
        kinds = {
            ("batch", "one partition", "partitions")[min(len(load.days), 2)]: is_sales,
            "empty partition": set(load.days) - {row.day for row in load.rows},
            "feed": is_sales and load.is_sequenced and load.has_deletes and deleted,
            "parent's delete": not is_sales and deleted,
            "waiver": load.waive,
        }
        return self._judged(outcome, kinds, str(load), send, then)

    def _judged(self, outcome, kinds, text, send, then=lambda rejection: None):
        load, checks, stops = outcome.load, outcome.checks(), outcome.stopped_by()
        shows = [
            (kind, "rejected" if stops else "landed") for kind, holds in kinds.items() if holds
        ]
        shows += [(rule, status) for rule, (status, _) in checks.items()]
        if not stops and outcome.after.superseded != self.ledger.superseded:
            shows.append(("superseded by", "retry" if load.is_retry else load.mode))

        def play():
            rejection = None
            try:
                report = (commit := send()).report
            except ChecksFailed as error:
                report, rejection = error.report, error
            results = {rule: report[self._name(rule)] for rule in checks}
            assert len(results) == len(report.results)
            assert {rule: (r.status, r.n_fail) for rule, r in results.items()} == checks
            assert {rule for rule, r in results.items() if r.rejects} == stops
            assert bool(rejection) == bool(stops)
            if not rejection:
                self._compare_commit(commit, outcome)
                self.ledger = outcome.after
            then(rejection)

        return Step(shows, text, play)

    def _compare_commit(self, commit, outcome):
        (write,) = commit.writes
        counts = write.rows, write.rows_removed, write.rows_quarantined
        assert counts == (len(outcome.added), len(outcome.removed), len(outcome.bad))
        assert commit.changed == (outcome.after.log != self.ledger.log)
        if commit.changed and outcome.load.waive:
            waived = outcome.load.waive & outcome.failed()
            assert self.lake.history(limit=1)[0].waived == self._reasons(waived)

    def _compare_tables(self):
        ledger = self.ledger
        for table, rows in ledger.rows.items():
            assert self._read(table, self.tables[table]) == Counter(rows)
        self.has_quarantine |= bool(ledger.waiting)
        if self.has_quarantine:
            aside = f"_quarantine.main__{self.tables['sales']} WHERE _lakechecks_superseded IS"
            broke = f"_lakechecks_rules = ['{self._name('positive')}']"
            assert self._read("sales", f"{aside} NULL AND {broke}") == Counter(ledger.waiting)
            assert self._read("sales", f"{aside} NOT NULL") == Counter(ledger.superseded)

    def _read(self, table, source):
        found = self.reader.execute(
            f"SELECT {', '.join(self.columns[table].values())} FROM {source}"
        )
        rows = (Row(*row) for row in found.fetchall())
        return Counter(row._replace(place=row.place and (row.place["zip"],)) for row in rows)

    def _arrow(self, table, rows):
        names = self.columns[table]
        schema = pa.schema({names[first]: type_ for first, type_ in TYPES.items()})
        return pa.Table.from_pylist([dict(zip(schema.names, r, strict=True)) for r in rows], schema)

    def _row(self, day=None, amount=None):
        shops = [row.id for row in self.ledger.rows["shops"]]
        amount = amount or self.random.randint(-3, 9)
        return Row(
            id=self.random.randrange(5),
            seq=self.n_steps // 8 + self.random.randrange(6),
            day=day or self._one(*DAYS),
            shop=self._one(*[self._one(None, *shops, *shops)] * 11, self._one(0, 1, 2)),
            amount=amount,
            place=self._one(*[(1,), (9,)] * (1 if amount < 0 else 8), (10,), (None,), None),
            gone=self._one(True, False, None),
        )

    def _waiver(self, outcome):
        """Mostly for all that would stop the load, and otherwise for any one rule."""
        if self.random.random() > 0.4:
            return frozenset()
        stops = outcome.stopped_by()
        return frozenset(self._one(stops, stops, [self._one(*RULES)]))

    def _reasons(self, waived):
        return {self._name(rule): f"{rule} is agreed" for rule in waived}

    def _name(self, rule):
        default = f"{self.tables['sales']}__{self.columns['sales']['amount']}__accepted_range"
        return default if rule == "positive" else rule

    def _one(self, *choices):
        return self.random.choice(choices)


def _refused(shows, text, send, words, error=ConfigError):
    def play():
        with pytest.raises(error, match=words):
            send()

    return Step([shows], text, play)


def _fix(columns, names):
    return {names[column]: FIXES[column][0].format(names[column]) for column in columns}


def _fixed(rows, columns):
    return tuple(r._replace(**{c: FIXES[c][1](getattr(r, c)) for c in columns}) for r in rows)


@pytest.mark.e2e
def test_verdicts_rows_and_quarantine_agree_with_a_ledger(tmp_path):
    """It plays on past its rounds until each wanted kind of step has occurred."""
    rounds = int(os.environ.get("LAKECHECKS_ROUNDS", "8"))
    with Lake(path=tmp_path / "lake", keep_rejected=tmp_path / "rejected") as lake:
        history = History(lake, int(os.environ.get("LAKECHECKS_SEED", "0")))
        for n in range(1, rounds + 20):
            history.play_a_round()
            if n >= rounds and history.seen.keys() >= WANTED:
                break
    print(f"{history.n_steps} steps in {n} rounds: {sorted(history.seen.items())}")
    assert sorted(WANTED - history.seen.keys()) == []
