"""The component for `dg` projects."""

# A project's YAML may name its type by this path too.
from dagster_lakechecks.orchestration.component.lake_component import LakeComponent

__all__ = ["LakeComponent"]
