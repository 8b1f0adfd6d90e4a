"""The built-in rules. docs/rules.md lists them, with the options that they all take.

NULL passes every rule that is not about NULLs.
"""

from typing import TYPE_CHECKING

from dagster_lakechecks.rules.formats.dbt.reading import from_dbt as from_dbt
from dagster_lakechecks.rules.formats.odcs.reading import from_odcs as from_odcs
from dagster_lakechecks.rules.kinds._kind import constructors as _constructors
from dagster_lakechecks.rules.kinds.code import *  # noqa: F403
from dagster_lakechecks.rules.kinds.completeness import *  # noqa: F403
from dagster_lakechecks.rules.kinds.consistency import *  # noqa: F403
from dagster_lakechecks.rules.kinds.freshness import *  # noqa: F403
from dagster_lakechecks.rules.kinds.uniqueness import *  # noqa: F403
from dagster_lakechecks.rules.kinds.validity import *  # noqa: F403
from dagster_lakechecks.rules.kinds.volume import *  # noqa: F403

if not TYPE_CHECKING:
    __all__ = [*_constructors(), "from_dbt", "from_odcs"]
