"""`dbt test` and the imported rules judge the same dirty tables."""

from random import Random

import pytest

from dagster_lakechecks.rules.formats.dbt.reading import read
from tests.rules.formats import dbt_trial

pytestmark = pytest.mark.e2e


def test_each_verdict_is_dbts(tmp_path, lake):
    project = tmp_path / "shop"
    dbt_trial.write_project(project, Random(3), n_tables=3, n_tests=20)
    theirs = dbt_trial.run_dbt(project)
    assert set(theirs.values()) == {"pass", "warn", "fail"}
    dbt_trial.copy_tables(project, lake)

    compiled = read(project / "target/manifest.json")
    assert dbt_trial.our_verdicts(lake, compiled) == theirs

    judged = dbt_trial.by_name(compiled)
    for path in (project / "parsed.json", project):
        imported = read(path, "main")
        ours = dbt_trial.by_name(imported)
        assert ours == {name: judged[name] for name in ours}  # so their verdicts are dbt's too
        named = {each.clause.removeprefix("the singular test ") for each in imported.unenforced}
        assert theirs.keys() <= ours.keys() | named
        assert len(named) < 0.4 * len(theirs)
