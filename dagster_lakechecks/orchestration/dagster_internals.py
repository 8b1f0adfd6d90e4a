"""Every use of Dagster that is not public API. Look here first when an upgrade breaks something.

Only plain fields of public classes, such as `spec.key` or `record.run_id`, are read elsewhere.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg
from dagster import AssetCheckEvaluation as Evaluation
from dagster._config.pythonic_config import PartialResource, is_coercible_to_resource
from dagster._config.validate import process_config
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)
from dagster._core.definitions.definitions_load_context import (
    DefinitionsLoadContext,
    DefinitionsLoadType,
)
from dagster._core.definitions.utils import DISALLOWED_NAMES
from dagster._core.errors import DagsterAssetCheckFailedError
from dagster._core.event_api import PartitionKeyFilter
from dagster._core.events import EngineEventData
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecordStatus
from dagster.components.resolved.errors import ResolutionException

__all__ = ["Evaluation", "PartialResource", "Target"]


class ThirdPartyResource:
    """Undoes the mark by which a subclass of `DuckDBResource` would count as Dagster's own."""

    @classmethod
    def _is_dagster_maintained(cls) -> bool:
        return False


def current_step() -> dg.OpExecutionContext | None:
    """The step that is running, also while its inputs load and its outputs are stored."""
    try:
        return dg.OpExecutionContext.get()
    except dg.DagsterInvariantViolationError:
        return None


def log_evaluations(step: dg.OpExecutionContext, evaluations: Iterable[Evaluation]) -> None:
    """Record results for checks that another step declares, and that will now never run."""
    for evaluation in evaluations:
        step.log_event(evaluation)  # type: ignore[arg-type]


def target(record: dg.EventLogRecord) -> Target:
    return Target(storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp)


def set_data_version(step: dg.OpExecutionContext, key: dg.AssetKey, version: str) -> None:
    """A version that the asset itself gave still wins."""
    context = step.get_step_execution_context()
    if not context.has_data_version(key):
        context.set_data_version(key, dg.DataVersion(version))


def specs_of_step(step: dg.OpExecutionContext) -> list[dg.AssetSpec]:
    """The assets that a step can materialize, selected or not."""
    is_of_assets = step.has_assets_def and step.assets_def.is_materializable
    return list(step.assets_def.specs) if is_of_assets else []


def asset_metadata(step: dg.OpExecutionContext, key: dg.AssetKey) -> Mapping[str, Any]:
    return step.get_step_execution_context().get_asset_metadata(key) or {}


def add_asset_metadata(
    step: dg.OpExecutionContext, key: dg.AssetKey, metadata: Mapping[str, Any]
) -> None:
    step.get_step_execution_context().add_asset_metadata(metadata, key)


def has_yielded(step: dg.OpExecutionContext, key: dg.AssetKey) -> bool:
    name = step.assets_def.get_output_name_for_asset_key(key)
    return step.get_step_execution_context().has_seen_output(name)


def resource_configs(
    step: dg.OpExecutionContext, base: type
) -> Iterator[tuple[str, Any, Mapping[str, Any], Mapping[str, Any]]]:
    """The job's resources of a class: key, class, config as defined, and config in this run."""
    # The resolved config leaves out a resource that no step asks for.
    given = step.get_step_execution_context().resolved_run_config.original_config_dict or {}
    for key, definition in step.job_def.resource_defs.items():
        kind = getattr(definition, "configurable_resource_cls", object)
        if issubclass(kind, base):
            schema = dg.Field({"config": definition.config_schema.as_field()}).config_type
            defined = process_config(schema, {}).value or {}
            launched = process_config(schema, given.get("resources", {}).get(key, {})).value or {}
            yield key, kind, defined.get("config", {}), launched.get("config", {})


def check_specs(step: dg.OpExecutionContext, key: dg.AssetKey) -> list[dg.AssetCheckSpec]:
    graph = step.job_def.asset_layer.asset_graph
    return [graph.get_check_spec(check) for check in graph.get(key).check_keys]


def deployed_specs(step: dg.OpExecutionContext) -> list[dg.AssetSpec]:
    """The assets that the running definitions can materialize."""
    graph = _deployed_graph(step)
    return [graph.get(key).to_asset_spec() for key in graph.materializable_asset_keys]


def deployed_resources(step: dg.OpExecutionContext) -> dict[dg.AssetKey, list[object]]:
    """Those of each such asset, as defined. None stands for one that is configured at launch."""
    graph = _deployed_graph(step)
    return {
        key: [getattr(each.resource_fn, "__self__", None) for each in used.values()]
        for key in graph.materializable_asset_keys
        for used in [graph.get(key).assets_def.resource_defs]
    }


def deployed_check_specs(step: dg.OpExecutionContext) -> list[dg.AssetCheckSpec]:
    graph = _deployed_graph(step)
    return [graph.get_check_spec(key) for key in graph.asset_check_keys]


def _deployed_graph(step: dg.OpExecutionContext) -> Any:
    """A run that a script makes in process has no repository, and knows only its job."""
    if repository := step.get_step_execution_context()._execution_data.repository_def:
        return repository.asset_graph
    subset = step.job_def.asset_selection_data
    return (subset.parent_job_def if subset else step.job_def).asset_layer.asset_graph


def output_name(spec: dg.AssetCheckSpec) -> str:
    return spec.get_python_identifier()


def python_identifier(key: dg.AssetKey) -> str:
    return key.to_python_identifier()


def materializations_of_run(
    instance: dg.DagsterInstance, run_id: str, key: dg.AssetKey
) -> list[dg.EventLogRecord]:
    """Oldest first. A run's own log on SQLite has other ids than those a result must link to."""
    logged = instance.all_logs(run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION)
    if not (times := [e.timestamp for e in logged if e.get_dagster_event().asset_key == key]):
        return []
    meanwhile = dg.AssetRecordsFilter(
        key, after_timestamp=min(times) - 1, before_timestamp=max(times) + 1
    )
    pages = [instance.fetch_materializations(meanwhile, 1000, ascending=True)]
    while pages[-1].has_more:
        pages.append(instance.fetch_materializations(meanwhile, 1000, pages[-1].cursor, True))
    return [record for page in pages for record in page.records if record.run_id == run_id]


def last_evaluation(
    instance: dg.DagsterInstance, key: dg.AssetCheckKey, partition: str | None
) -> Evaluation | None:
    """On Dagster+ it is found only while no other partition has a later one."""
    storage = instance.event_log_storage
    done = {AssetCheckExecutionRecordStatus.SUCCEEDED, AssetCheckExecutionRecordStatus.FAILED}
    try:
        history = storage.get_asset_check_execution_history(
            key, limit=1, status=done, partition_filter=PartitionKeyFilter(key=partition)
        )
        record = next(iter(history), None)
    except NotImplementedError:
        summary = storage.get_asset_check_summary_records([key]).get(key)
        record = summary.last_completed_check_execution_record if summary else None
    found = record.evaluation if record else None
    return found if found and found.partition == partition else None


def input_instance(context: dg.InputContext) -> dg.DagsterInstance:
    return context.instance


def asset_specs(asset: dg.AssetsDefinition | dg.AssetSpec | dg.SourceAsset) -> list[dg.AssetSpec]:
    if isinstance(asset, dg.AssetSpec):
        return [asset]
    if isinstance(asset, dg.AssetsDefinition):
        return list(asset.specs)
    return [dg.AssetSpec(asset.key, metadata=asset.metadata, partitions_def=asset.partitions_def)]


def written_keys(asset: object) -> set[dg.AssetKey]:
    if isinstance(asset, dg.AssetsDefinition) and asset.is_materializable:
        return set(asset.keys)
    return set()


def keys_by_dimension(definition: dg.MultiPartitionsDefinition, key: str) -> Mapping[str, str]:
    return definition.get_partition_key_from_str(key).keys_by_dimension


def resolved_job(definitions: dg.Definitions, name: str) -> dg.JobDefinition:
    return definitions.resolve_job_def(name)


def annotation(context: dg.InputContext) -> Any:
    try:
        return context.dagster_type.typing_type
    except dg.DagsterInvariantViolationError:  # a context that a test has built
        return Any


def spec_of(
    context: dg.InputContext | dg.OutputContext, metadata: Mapping[str, Any]
) -> dg.AssetSpec:
    """A context that a test has built may lack the spec, and that of an input always does."""
    if isinstance(context, dg.OutputContext) and context._asset_spec is not None:
        return context._asset_spec.replace_attributes(metadata=metadata)
    return dg.AssetSpec(
        context.asset_key, metadata=metadata, partitions_def=context._asset_partitions_def
    )


def loaded_check_specs(repository: dg.RepositoryDefinition) -> list[dg.AssetCheckSpec]:
    graph = repository.asset_graph
    return [graph.get_check_spec(key) for key in graph.asset_check_keys]


def assets_of_job(repository: dg.RepositoryDefinition, name: str) -> list[dg.AssetSpec]:
    keys = repository.get_job(name).asset_layer.executable_asset_keys
    return [repository.asset_graph.get(key).to_asset_spec() for key in keys]


def inputs_of_job(repository: dg.RepositoryDefinition, name: str) -> list[dg.AssetSpec]:
    own = assets_of_job(repository, name)
    keys = {dep.asset_key for spec in own for dep in spec.deps} - {spec.key for spec in own}
    return [repository.asset_graph.get(key).to_asset_spec() for key in keys]


def resolution_error(
    context: dg.ResolutionContext, message: str, path: Sequence[str | int] | None = None
) -> Exception:
    """An error that `dg` shows with the lines at `path`, or else at the context's place."""
    if (tree := context.source_position_tree) is not None:
        source = tree.source_error(list(path or context.path), message, value_error=True)
        message = f"{source.file_name}:{source.start_line_no} - {message}\n{source.snippet}"
    return ResolutionException(message)


def at(context: dg.ResolutionContext, *path: str | int) -> dg.ResolutionContext:
    for part in path:
        context = context.at_path(part)
    return context


def yaml_document(context: dg.ResolutionContext) -> tuple[str, int] | None:
    """The file that a component is read from, and its first line there."""
    tree = context.source_position_tree
    if tree is None or tree.position.filename == "<string>":
        return None
    return tree.position.filename, tree.position.start.line


def definitions_at(context: dg.ComponentLoadContext, path: Any) -> dg.Definitions:
    return context.build_defs(path)


def other_definitions(context: dg.ComponentLoadContext, but: type) -> Iterator[dg.Definitions]:
    """What the project's defs folder defines, outside the components of one type."""

    def visit(decl: Any) -> Iterator[dg.Definitions]:
        if not any(issubclass(d.component_type, but) for d in decl.iterate_all_component_decls()):
            yield definitions_at(context, decl.loc)
        else:
            for child in decl.iterate_child_component_decls():
                yield from visit(child)

    return visit(context.component_tree.find_root_decl())


def writes_through(asset: dg.AssetsDefinition, key: dg.AssetKey) -> str | None:
    """The key of the IO manager that stores an asset. None where it returns nothing to store."""
    output = asset.node_def.resolve_output_to_origin(asset.get_output_name_for_asset_key(key), None)
    return None if output[0].dagster_type.is_nothing else output[0].io_manager_key


def place_of_attributes(context: dg.ComponentLoadContext) -> dg.ResolutionContext:
    """While definitions are built, the context no longer knows its YAML."""
    place = context.resolution_context
    if source := getattr(context.component_decl, "source_tree", None):
        place = place.with_source_position_tree(source.source_position_tree)
    return at(place, "attributes")


def event_data(instance: dg.DagsterInstance, run_id: str, kind: dg.DagsterEventType) -> list[Any]:
    entries = instance.all_logs(run_id, of_type=kind)
    return [entry.get_dagster_event().event_specific_data for entry in entries]


def current_evaluations(
    instance: dg.DagsterInstance, keys: list[dg.AssetCheckKey]
) -> dict[dg.AssetCheckKey, Evaluation]:
    """A check has none while a run is about to evaluate it, or after that run has died."""
    records = instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)
    found = {key: record.evaluation for key, record in records.items()}
    return {key: value for key, value in found.items() if isinstance(value, Evaluation)}


def log_metadata(step: dg.OpExecutionContext, message: str, metadata: Mapping[str, Any]) -> None:
    """An event that belongs to no asset or output, and so stands even if the step then fails."""
    dg.DagsterEvent.engine_event(
        step.get_step_execution_context(), message, EngineEventData(metadata)
    )


def logged_metadata(instance: dg.DagsterInstance, run_id: str) -> list[Mapping[str, Any]]:
    events = event_data(instance, run_id, dg.DagsterEventType.ENGINE_EVENT)
    return [data.metadata for data in events if data]


def first_end(
    instance: dg.DagsterInstance, run_id: str, ends: Iterable[dg.DagsterEventType]
) -> float | None:
    """The time of the first of these events. A run that was cancelled may also fail."""
    return min((e.timestamp for e in instance.all_logs(run_id, of_type=set(ends))), default=None)


def evaluations_of_run(instance: dg.DagsterInstance, run_id: str) -> list[Evaluation]:
    return event_data(instance, run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)


def step_failures(instance: dg.DagsterInstance, run_id: str) -> list[Any]:
    """The `description` and `metadata` of each `dg.Failure` that ended a step."""
    failures = event_data(instance, run_id, dg.DagsterEventType.STEP_FAILURE)
    return [data.user_failure_data for data in failures if data.user_failure_data]


def is_of_this_location(context: dg.SensorEvaluationContext, run: dg.DagsterRun) -> bool:
    """A run that a script made in process belongs to no location, and so to any."""
    here, origin = context.code_location_origin, run.remote_job_origin
    return not (here and origin) or here.location_name == origin.location_name


def is_failed_check(error: BaseException) -> bool:
    return isinstance(error, DagsterAssetCheckFailedError)


def is_resource(value: object) -> bool:
    return is_coercible_to_resource(value)


def is_reserved(name: str) -> bool:
    return name in DISALLOWED_NAMES


def once_for_a_run(key: str, compute: Callable[[], str]) -> str:
    """What `compute` gave when the run's definitions were loaded, in each process of that run."""
    context = DefinitionsLoadContext.get()
    is_again = context.load_type == DefinitionsLoadType.RECONSTRUCTION
    # The context outlives the load, so a second call in one process must compute again.
    is_first = key not in context.get_pending_reconstruction_metadata()
    known = context.reconstruction_metadata.get(key) if is_again and is_first else None
    context.add_to_pending_reconstruction_metadata(key, value := known or compute())
    return str(value)
