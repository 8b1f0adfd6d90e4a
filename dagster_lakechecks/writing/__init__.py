"""Sources, values, schemas and write modes: how a batch becomes rows of a table."""

from dagster_lakechecks.writing.batch import Batch
from dagster_lakechecks.writing.modes import (
    Prepared,
    apply,
    narrow,
    precheck,
    prepare,
    require_as_declared,
    with_replaced_rows,
)
from dagster_lakechecks.writing.pending import settle_pending_rows
from dagster_lakechecks.writing.slices import partition_predicate
from dagster_lakechecks.writing.staging import Guard, stage, stage_query

__all__ = [
    "Batch",
    "Guard",
    "Prepared",
    "apply",
    "narrow",
    "partition_predicate",
    "precheck",
    "prepare",
    "require_as_declared",
    "settle_pending_rows",
    "stage",
    "stage_query",
    "with_replaced_rows",
]
