"""Reading a defs.yaml exactly, and pointing at its lines."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dagster as dg

from dagster_lakechecks.model.errors import ConfigError, LakeChecksError
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.dagster_internals import at
from dagster_lakechecks.rules.formats import yaml_rules


@contextmanager
def pointing_at(context: dg.ResolutionContext) -> Iterator[None]:
    """Show our errors with the file, the line and the text around it."""
    try:
        yield
    except (LakeChecksError, dg.DagsterInvalidDefinitionError) as error:
        raise dagster_internals.resolution_error(context, str(error)) from None


def resolve_option(context: dg.ResolutionContext, value: Any) -> Any:
    """Fill in templates, and make `{env: NAME}` a variable that is read when the lake is opened."""
    if isinstance(value, dict):
        if value.keys() == {"env"}:
            return (dg.EnvVar.int if context.path[-1] == "port" else dg.EnvVar)(str(value["env"]))
        return {key: resolve_option(at(context, key), item) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve_option(at(context, i), item) for i, item in enumerate(value)]
    if not isinstance(value, str) or "{{" not in value:
        return value
    if context.resolve_value(value) is None:
        with pointing_at(context):
            raise ConfigError(f"{value} has no value. Set the environment variable.")
    # Dagster reads the result as Python if it can, so that a password 1e5 would become 100000.0.
    return str(context.resolve_value(f"${value}"))[1:]


def require_unambiguous(context: dg.ResolutionContext) -> None:
    """Refuse YAML that does not mean what it seems to, such as a repeated key."""
    if (place := dagster_internals.yaml_document(context)) is None:
        return
    file, line = place
    for document in yaml_rules.documents(Path(file).read_text(encoding="utf-8")):
        if document.start_mark.line < line <= document.end_mark.line + 1:
            for found in yaml_rules.misreadings(document):
                if found.path[:1] == ("attributes",):
                    raise dagster_internals.resolution_error(context, found.problem, found.path)
