import dagster as dg
import pytest

from dagster_lakechecks import ConfigError, LakeResource, build_alert_sensor, lake_table, rules
from tests.orchestration.runs import Project
from tests.support import table

pytestmark = pytest.mark.e2e


class Alerts:
    def __init__(self, project):
        self.project, self.sent, self.cursor, self.room = project, [], None, 99
        self.sensor = build_alert_sensor(self.notify, webserver_url=dg.EnvVar("DAGSTER_UI"))

    def notify(self, text):
        if len(self.sent) >= self.room:
            raise OSError("The chat is down.")
        self.sent.append(text)

    def tick(self):
        before = len(self.sent)
        context = dg.build_sensor_context(self.project.instance, cursor=self.cursor)
        self.cursor = self.sensor.evaluate_tick(context).cursor
        return self.sent[before:]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """On the storage of `dagster dev`, which numbers a run's events apart from the others."""
    monkeypatch.setenv("DAGSTER_UI", "http://dagster/")
    with dg.instance_for_test() as instance:
        yield Project(tmp_path / "lake", instance)


def asset(name, ids=(1, 2, -777), options=None, **policy):
    rule = rules.expression(f"{name}_positive", "id > 0", label="id is positive", **policy)
    metadata = lake_table(checks=[rule], **options or {})
    return dg.asset(name=name, metadata=metadata)(lambda: table(id=list(ids)))


def test_each_load_that_did_not_simply_pass_is_told_once_with_no_row_value(project):
    project.run(asset("before"))
    alerts = Alerts(project)
    assert alerts.tick() == []
    good = project.run(
        asset("clean", ids=[1]),
        asset("warned", severity="warn"),
        asset("flagged", action="flag"),
        asset("aside", action="quarantine"),
    )
    project.run(
        asset("rejected", options={"fail_fast": True}),
        asset("trial", ids=[1], options={"dry_run": True}),
    )
    sent = sorted(alerts.tick())
    assert [text.split(". ")[0] for text in sent] == [
        "Landed in part: 2 rows in aside, and 1 in _quarantine.main__aside",
        "Landed with warnings: 3 rows in warned",
        "Landed, but flagged: 3 rows in flagged",
        "Rejected: nothing landed in rejected",
    ]
    assert sent[1].splitlines()[1:] == [
        "- warned_positive (id is positive): 1 failing row",
        f"Run: http://dagster/runs/{good.result.run_id}",
    ]
    assert "-777" not in "".join(sent)
    assert alerts.tick() == []


def test_one_commit_of_several_assets_and_partitions_is_one_alert(project):
    days = dg.StaticPartitionsDefinition(["a", "b"])
    warns = rules.expression("positive", "id > 0", severity="warn")
    specs = [
        dg.AssetSpec(name, partitions_def=days, metadata=lake_table(partition_expr="day", checks=c))
        for name, c in {"one": [warns], "two": []}.items()
    ]

    @dg.multi_asset(specs=specs, backfill_policy=dg.BackfillPolicy.single_run())
    def both(context, lake: LakeResource):
        rows = table(day=["a", "b"], id=[1, -1])
        yield from lake.write_assets(context, {"one": rows, "two": rows})

    alerts = Alerts(project)
    alerts.tick()
    assert project.run(both, keys=["a", "b"]).success
    (text,) = alerts.tick()
    assert "2 rows in one; 2 rows in two, for a to b (2 partitions)." in text


def test_a_commit_is_told_once_though_its_step_fails_and_its_run_ends_twice(project):
    warns = rules.expression("positive", "id > 0", severity="warn")

    @dg.multi_asset(specs=[dg.AssetSpec("t", metadata=lake_table(checks=[warns]))])
    def dies(context, lake: LakeResource):
        lake.write_assets(context, {"t": table(id=[-1])})
        raise OSError

    alerts = Alerts(project)
    alerts.tick()
    project.instance.report_run_canceled(project.run(dies).result.dagster_run)
    assert len(alerts.tick()) == 1


def test_an_alert_that_could_not_be_sent_is_sent_later_and_no_other_twice(project):
    alerts = Alerts(project)
    alerts.tick()
    project.run(*(asset(name, severity="warn") for name in "abc"))
    alerts.room = 1
    assert len(alerts.tick()) == 1
    with pytest.raises(OSError, match="is down"):
        alerts.tick()
    alerts.room = 99
    assert len(alerts.tick()) == 2
    assert len(set(alerts.sent)) == 3

    alerts.cursor = "7"
    with pytest.raises(ConfigError, match="Reset it"):
        alerts.tick()
    with pytest.raises(ConfigError, match="Give a function"):
        build_alert_sensor("#data")
