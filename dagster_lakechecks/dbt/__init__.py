"""The plugin for dbt-duckdb, which sends dbt's writes through the gate. See docs/guides/dbt.md."""

from dagster_lakechecks.dbt.plugin import Plugin

__all__ = ["Plugin"]
