import shutil

from dagster_lakechecks import Lake
from tests import servers
from tests.dbt.projects import SHOP, Project, attachment


def test_the_plugin_takes_secrets_and_extensions(tmp_path, s3_server, monkeypatch, capfd):
    secret = s3_server.secret("gcs")
    place = {
        "catalog": f"sqlite:{tmp_path}/catalog.sqlite",
        "data_path": s3_server.new_data_path("gs"),
    }
    (folder := tmp_path / "project").mkdir()
    shutil.copy(SHOP / "dbt_project.yml", folder)
    project = Project(folder, Lake(**place, secrets={"files": secret}), attachment(place))
    for name, value in {"key_id": servers.KEY_ID, "secret": servers.SECRET}.items():
        monkeypatch.setenv(variable := f"DBT_ENV_SECRET_{name.upper()}", value)
        secret = secret | {name: f"{{{{ env_var('{variable}') }}}}"}
    project.config = {"secrets": {"files": secret}, "extensions": ["tpch"]}
    model = "{{ config(materialized='table') }} SELECT count(*) AS n FROM tpch_queries()"
    project.write({"models/queries.sql": model})

    project.built()
    assert project.rows("FROM queries") == [(22,)]
    project.dbt("debug", "--connection")  # it prints each plugin's config
    said = capfd.readouterr().out + (folder / "logs/dbt.log").read_text()
    assert ("'key_id'" in said, "hush" in said) == (True, False)
