"""What the plugin takes from the running dbt. Every name here may move in a new dbt-core."""

from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dbt import selected_resources
from dbt.adapters.factory import get_adapter_by_type
from dbt.compilation import Compiler
from dbt.flags import get_flags
from dbt_common.events.contextvars import get_node_info
from dbt_common.exceptions import DbtBaseException
from dbt_common.invocation import get_invocation_id

from dagster_lakechecks.model.errors import ConfigError, QueryFailed
from dagster_lakechecks.model.names import fold

invocation_id = get_invocation_id


def running_node() -> str | None:
    """The unique id of the node that this thread is at."""
    return get_node_info().get("unique_id")


def selected() -> set[str]:
    return set(selected_resources.SELECTED_RESOURCES)


def is_full_refresh() -> bool:
    return bool(getattr(get_flags(), "FULL_REFRESH", False))


def is_deferred(id: str) -> bool:
    """Whether another environment's table is to stand for a node that this one lacks."""
    flags = get_flags()
    return flags.WHICH == "clone" or (getattr(flags, "DEFER", False) and id not in selected())


def target_folder() -> Path:
    return Path(_adapter().config.project_target_path)


def project_folder() -> Path:
    return Path(_adapter().config.project_root)


def manifest() -> dict[str, Any]:
    """The parts of manifest.json that rules are made of. The file may be stale, or not written."""
    parsed = _adapter().get_macro_resolver()
    document = {
        part: {id: node.to_dict(omit_none=False) for id, node in getattr(parsed, part).items()}
        for part in ("nodes", "sources")
    }
    document["macros"] = {
        id: {"unique_id": id, "name": macro.name, "package_name": macro.package_name}
        for id, macro in parsed.macros.items()
    }
    return document


def compiled(id: str) -> str:
    """A node's SQL as of now. Its macros may query the lake, through this thread's cursor."""
    adapter = _adapter()
    parsed = adapter.get_macro_resolver()
    own = _uncompiled(parsed.nodes, id)
    node, parsed = own[id], _but(parsed, nodes=ChainMap(own, parsed.nodes))
    # dbt would defer the very table that is being built, which it has not listed yet.
    flags: dict[str, bool] = {"defer": False}
    if node.resource_type == "test":  # its rule outlasts this run, and must read the rows
        flags["EMPTY"] = False
    compiler = Compiler(_but(adapter.config, args=_but(adapter.config.args, **flags)))
    connection = adapter.connections.get_thread_connection()
    was_open = connection.transaction_open
    try:
        return str(compiler.compile_node(node, parsed, write=False).compiled_code)
    except (DbtBaseException, ConfigError) as error:
        raise QueryFailed(f"dbt could not compile {node.name}: {error}") from None
    finally:
        connection.transaction_open = was_open


def expect_commit() -> None:
    """dbt then ends the node with COMMIT, or with a rollback, also where it would autocommit."""
    _adapter().connections.get_thread_connection().transaction_open = True


def leave_constraints_out(database: str) -> None:
    """DuckLake refuses a table with a key or a CHECK. Rules stand in for them."""
    adapter = _adapter()
    plain = type(adapter)

    def kept(constraints: list[Mapping[str, Any]] | None) -> list[Mapping[str, Any]]:
        in_lake = fold(get_node_info()["node_relation"]["database"]) == fold(database)
        return [c for c in constraints or () if not in_lake or c["type"] in ("not_null", "custom")]

    def of_columns(raw_columns: Mapping[str, Any]) -> Any:
        columns = {n: {**c, "constraints": kept(c["constraints"])} for n, c in raw_columns.items()}
        return plain.render_raw_columns_constraints(columns)

    def of_model(raw_constraints: list[Mapping[str, Any]]) -> Any:
        return plain.render_raw_model_constraints(kept(raw_constraints))

    adapter.render_raw_columns_constraints = of_columns
    adapter.render_raw_model_constraints = of_model


def _uncompiled(nodes: Mapping[str, Any], id: str) -> dict[str, Any]:
    """Copies of a node and of its ephemeral models. dbt would use what is compiled in its own."""
    found, todo = {}, [id]
    while todo:
        node = _but(nodes[id := todo.pop()], extra_ctes=[], extra_ctes_injected=False)
        if node.resource_type == "model":  # compiling would change their foreign keys in place
            node.constraints = []
            node.columns = {name: _but(c, constraints=[]) for name, c in node.columns.items()}
        found[id] = node
        above = (each for each in node.depends_on.nodes if each in nodes and each not in found)
        todo += [each for each in above if nodes[each].is_ephemeral_model]
    return found


def _but(original: Any, **changes: Any) -> Any:
    """A shallow copy, also of what is frozen or would rebuild its indexes."""
    changed = object.__new__(type(original))
    vars(changed).update(vars(original), **changes)
    return changed


def _adapter() -> Any:
    return get_adapter_by_type("duckdb")
