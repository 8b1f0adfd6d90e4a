"""One invocation of dbt: its project, and how far its nodes have come."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from dagster_lakechecks.dbt import runtime
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.reporting import verdict_log
from dagster_lakechecks.rules.formats.dbt.manifest import Manifest
from dagster_lakechecks.sql.namespace import Namespace

log = logging.getLogger(__name__)


class Build:
    def __init__(self, database: str) -> None:
        self.id = runtime.invocation_id()
        self.database = database
        self.reached: set[str] = set()
        """The nodes that have come to their commit."""
        self.failed: set[str] = set()
        self._told: set[str] = set()
        self._queue = threading.Lock()
        self._writer: int | None = None
        self._recording, self._has_recorded = threading.Lock(), False
        runtime.leave_constraints_out(database)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """dbt's threads wait here for each other, where no `lock_timeout` runs."""
        if self._writer == threading.get_ident():  # it would wait for itself
            raise ConfigError(
                "A second connection can't write the lake during this model's transaction. If it "
                "loads a plugin's source, read that source in a model of its own."
            )
        with self._queue:
            self._writer = threading.get_ident()
            try:
                yield
            finally:
                self._writer = None

    @cached_property
    def document(self) -> dict[str, Any]:
        return runtime.manifest()

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest(self.document, self.database)

    @property
    def nodes(self) -> Mapping[str, Any]:
        nodes: Mapping[str, Any] = self.document["nodes"]
        return nodes

    @cached_property
    def tables(self) -> dict[str, TableName]:
        """Of the nodes that dbt writes into the lake. A source's rules may be another project's."""
        return {id: table for id, table in self.manifest.tables.items() if id in self.nodes}

    def awaited(self, namespace: Namespace) -> set[str]:
        """The nodes that this invocation has yet to build, and those that were never built."""
        lost = set().union(*(self.below(id) for id in list(self.failed)))
        coming = runtime.selected() - self.reached - lost
        return {id for id, t in self.tables.items() if id in coming or not namespace.lookup(t)}

    def below(self, id: str, only_views: bool = False) -> set[str]:
        """A node, and those that depend on it."""
        found, todo = {id}, [id]
        while todo:
            for child in self._children.get(todo.pop(), set()) - found:
                kind = self.nodes[child]["config"]["materialized"]
                if not only_views or kind in ("view", "ephemeral"):
                    found.add(child)
                    todo.append(child)
        return found

    def record(self, id: str, verdict: verdict_log.Verdict) -> None:
        with self._recording:
            verdict_log.add(runtime.target_folder(), id, verdict, not self._has_recorded)
            self._has_recorded = True

    def warn_once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            log.warning("%s", message)

    @cached_property
    def _children(self) -> dict[str, set[str]]:
        children: dict[str, set[str]] = {}
        for id, node in self.nodes.items():
            for parent in node["depends_on"].get("nodes", ()):
                children.setdefault(parent, set()).add(id)
        return children
