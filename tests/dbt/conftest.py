from tests.dbt.projects import project, shop  # noqa: F401
