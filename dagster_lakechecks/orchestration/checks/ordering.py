"""Which assets the checks of an asset can wait for, without making a cycle of steps."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import dagster as dg


class StepGraph:
    """The steps of assets and of their checks, and what each waits for.

    Whatever waits for an asset waits for its blocking checks too. So two assets whose checks read
    each other can make a cycle although neither is downstream of the other.
    """

    def __init__(self, steps: Iterable[Sequence[dg.AssetSpec]]) -> None:
        """Each of `steps` has the assets that one step makes."""
        listed = [specs for specs in steps if specs]
        self._step = {spec.key: specs[0].key for specs in listed for spec in specs}
        self._parents: dict[Hashable, set[Hashable]] = defaultdict(set)
        for spec in (spec for specs in listed for spec in specs):
            step = self._step[spec.key]
            self._parents["checks", spec.key].add(step)
            for dep in spec.deps:
                if self._step.get(dep.asset_key) != step:
                    self._parents[step] |= self._needed_for(dep.asset_key)

    def try_waiting(self, owner: dg.AssetKey, other: dg.AssetKey) -> bool:
        """Make the checks of `owner` wait for `other`, if that is sure to make no cycle."""
        checks, needed = ("checks", owner), self._needed_for(other)
        before = self._ancestors(needed)
        # An asset that is not listed may be downstream of the owner, unless it is upstream.
        unknown = {node for node in before if isinstance(node, dg.AssetKey)} - self._step.keys()
        if checks in before or not unknown <= self._ancestors({checks}):
            return False
        self._parents[checks] |= needed
        return True

    def _needed_for(self, key: dg.AssetKey) -> set[Hashable]:
        return {self._step.get(key, key), ("checks", key)}

    def _ancestors(self, nodes: set[Hashable]) -> set[Hashable]:
        found, pending = set(nodes), list(nodes)
        while pending:
            new = self._parents[pending.pop()] - found
            found |= new
            pending += new
        return found
