"""Plain DuckDB, as another tool would use a lake."""

import duckdb

from dagster_lakechecks import Postgres
from dagster_lakechecks.catalog import extensions


def other_tool(catalog, sql, **options):
    if isinstance(catalog, Postgres):
        form = "postgres:host={host} port={port} dbname={database} user={user} password={password}"
        catalog = form.format(**vars(catalog))
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        extensions.load(connection, "ducklake")
        if (kind := catalog.partition(":")[0]) in ("sqlite", "postgres"):
            extensions.load(connection, f"{kind}_scanner")
        listed = "".join(f", {name} '{value}'" for name, value in options.items())
        connection.execute(f"ATTACH 'ducklake:{catalog}' AS lake (READ_WRITE{listed}); USE lake")
        return connection.execute(sql).fetchall()
