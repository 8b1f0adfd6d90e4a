import dagster as dg
import pytest

from tests.orchestration.dagster_plus import refuse_what_dagster_plus_does
from tests.orchestration.runs import Project


@pytest.fixture(autouse=True)
def deployment(request, monkeypatch):
    """Every test here runs as on Dagster+, unless it is parametrised otherwise."""
    name = getattr(request, "param", "Dagster+")
    if name == "Dagster+":
        refuse_what_dagster_plus_does(monkeypatch)
    return name


@pytest.fixture
def project(tmp_path):
    with dg.DagsterInstance.ephemeral() as instance:
        yield Project(tmp_path / "lake", instance)
