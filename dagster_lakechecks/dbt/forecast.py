"""The rows that a node will have once dbt has built it, as a SELECT."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dagster_lakechecks.dbt import runtime
from dagster_lakechecks.sql.quoting import literal

_BY_KEY = (None, "default", "delete+insert", "merge")
_FINER_MERGES = ("merge_", "incremental_predicates", "predicates")


def rows_of(node: Mapping[str, Any], exists: bool, compiled: Callable[[], str]) -> str | None:
    """None where only the build can tell: Python, snapshots, and hooks that change the rows."""
    config, table = node["config"], node["relation_name"]
    if node.get("defer_relation") and runtime.is_deferred(node["unique_id"]):
        return f"FROM {node['defer_relation']['relation_name']}"
    if config["materialized"] == "view":  # no hook can change its rows
        return compiled()
    hooks = [*config.get("pre-hook", ()), *config.get("post-hook", ())]
    has_more_sql = config.get("sql_header") or any("this" in hook["sql"] for hook in hooks)
    if has_more_sql or node.get("language") == "python":
        return None
    refreshes = config.get("full_refresh")
    is_anew = not exists or (runtime.is_full_refresh() if refreshes is None else refreshes)
    match config["materialized"]:
        case "seed":
            return _seed(node)
        case "table":
            return compiled()
        case "incremental" if is_anew:
            return compiled()
        case "incremental":
            return _increment(config, table, compiled)
    return None


def _seed(node: Mapping[str, Any]) -> str:
    path = Path(node.get("root_path") or runtime.project_folder(), node["original_file_path"])
    config = node["config"]
    options = f"header = true, delim = {literal(config.get('delimiter') or ',')}"
    rows = f"read_csv({literal(str(path))}, {options}, nullstr = ['', 'null', 'NULL', 'Null']"
    types = config.get("column_types") or {}
    listed = ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in types.items())
    return f"FROM {rows}{f', types = {{{listed}}}' if listed else ''})"


def _increment(config: Mapping[str, Any], table: str, compiled: Callable[[], str]) -> str | None:
    strategy, key = config.get("incremental_strategy"), config.get("unique_key")
    is_finer = any(value for name, value in config.items() if name.startswith(_FINER_MERGES))
    if is_finer or strategy not in (*_BY_KEY, "append"):
        return None
    kept = f"FROM {table}"
    if key and strategy in _BY_KEY:
        kept += f" ANTI JOIN batch USING ({key if isinstance(key, str) else ', '.join(key)})"
    return f"WITH batch AS ({compiled()}\n) {kept} UNION ALL BY NAME FROM batch"
