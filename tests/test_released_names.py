"""What a release offered is still there, under the same name. Anything may be added.

Each file in released_names/ is what this one printed as a script, with that release on PYTHONPATH.
`x[]` is what x gives or holds. In a call, what stands before `*` goes by position, and `!` has no
default. Only public names are used here, so that the same code reads every version.
"""

import dataclasses
import inspect
import os
import tempfile
import tomllib
import typing
import warnings
from pathlib import Path

import click
import dagster as dg
import pyarrow as pa
import pytest
import yaml
from dagster.components.testing import create_defs_folder_sandbox

import dagster_lakechecks as lc
from dagster_lakechecks import cli, rules, testing

RELEASED = Path(__file__).with_name("released_names")
RELEASES = sorted(path.stem for path in RELEASED.glob("*.yaml"))
MODULES = {"": lc, "rules.": rules, "testing.": testing}
EXPORTED = {p + name: getattr(m, name) for p, m in MODULES.items() for name in m.__all__}
PROTOCOLS = {"__contains__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}
ROWS = pa.table({"id": [1]})
COMPONENT = """
type: dagster_lakechecks.LakeComponent
attributes:
  lake: {path: lake}
  tables: {shop.orders: {rules: [{rule: unique, columns: id}]}}
  sensor: {}
  schedules: {hourly: {cron_schedule: 0 * * * *}}
  upkeep: {cron_schedule: 0 3 * * *}
"""


def is_ours(kind):
    return inspect.isclass(kind) and kind.__module__.startswith("dagster_lakechecks")


def members(kind):
    """Not those that it only inherits from Dagster, pydantic or Python."""
    names = {n for base in kind.__mro__ if is_ours(base) for n in vars(base)}
    names |= set(getattr(kind, "__dataclass_fields__", ()))
    return sorted(n for n in names if n in PROTOCOLS or not n.startswith(("_", "model_")))


def classes_in(annotation):
    inner = [kind for part in typing.get_args(annotation) for kind in classes_in(part)]
    return [annotation] if is_ours(annotation) else inner


def walk(path, kind, above=()):
    """A class, and those it gives out. One that is not exported goes by the way to it."""
    yield path, kind
    if kind is not lc.Lake and not dataclasses.is_dataclass(kind):
        return
    for name in members(kind) if kind is not lc.LakeComponent else ():
        member = getattr(kind, name, None)
        function = member.fget if isinstance(member, property) else member
        if inspect.isfunction(function):
            annotation = typing.get_type_hints(function).get("return")
        else:
            annotation = typing.get_type_hints(kind).get(name)
        for given in classes_in(annotation):
            if given not in (*EXPORTED.values(), *above, kind):
                yield from walk(f"{path}.{name}[]", given, (*above, kind))


def classes():
    return dict(pair for n, kind in EXPORTED.items() if is_ours(kind) for pair in walk(n, kind))


def parameters(function):
    """As in a `def`, with `!` for no default. Typed `**options` are spelled out."""
    words, listed = [], inspect.signature(function).parameters.values()
    for p in listed:
        if p.name == "self":
            continue
        if p.kind is p.VAR_POSITIONAL:
            words += ["*args", "*"]
            continue
        if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD) and "*" not in words:
            words.append("*")
        if p.kind is not p.VAR_KEYWORD:
            name = "_" if p.kind is p.POSITIONAL_ONLY else p.name
            words.append(name + "!" * (p.default is p.empty))
        elif typing.get_origin(hint := typing.get_type_hints(function)[p.name]) is typing.Unpack:
            (keys,) = typing.get_args(hint)
            refused = ("partition", "origin") if function is lc.lake_table else ()
            words += [key for key in keys.__annotations__ if key not in refused]
        else:
            words.append("**")
    return words


def calls():
    for name, value in EXPORTED.items():
        if inspect.isfunction(value):
            yield name, parameters(value)
        elif is_ours(value) and not issubclass(value, Exception) and value is not lc.Transaction:
            yield name, parameters(value.__init__)
    for path, kind in classes().items():
        for name in members(kind):
            member = getattr(kind, name, None)
            if name not in PROTOCOLS and inspect.isroutine(member) and callable(member):
                yield f"{path}.{name}", parameters(member)


def commands():
    """In the notation of `parameters`: the arguments, and then the flags."""
    for name, command in {"": cli.lakechecks, **cli.lakechecks.commands}.items():
        listed = command.get_params(click.Context(command, **cli.lakechecks.context_settings))
        words = []
        for p in (p for p in listed if isinstance(p, click.Argument)):
            words.append(p.name.upper() + "..." * (p.nargs < 0) + "!" * p.required)
        words.append("*")
        for p in (p for p in listed if isinstance(p, click.Option)):
            value = "" if p.is_flag else "=" + "..." * p.multiple
            words += [flag + value + "!" * p.required for flag in sorted(p.opts + p.secondary_opts)]
            words += [f"{p.opts[-1]}={choice}" for choice in getattr(p.type, "choices", ())]
            words += [f"{p.opts[-1]}=${p.envvar}"] if p.envvar else []
        yield f"lakechecks {name}".strip(), words


def python_names():
    for module in MODULES.values():
        yield module.__name__, sorted(module.__all__)
    with testing.Sandbox() as sandbox, sandbox.lake.transaction() as tx:
        made = [sandbox, tx, lc.ChecksFailed("", lc.Report())]
    own = {type(one): [n for n in vars(one) if not n.startswith("_")] for one in made}
    for path, kind in classes().items():
        if names := members(kind) + own.get(kind, []):
            yield path, sorted(set(names))
        if issubclass(kind, Exception):
            yield f"{path} is caught as", [base.__name__ for base in kind.__mro__[1:-2]]


def config_fields():
    def nested(path, fields):
        yield path, sorted(fields)
        for name, field in fields.items():
            kind = getattr(field.config_type, "inner_type", field.config_type)
            if inner := getattr(kind, "fields", None):
                yield from nested(f"{path}.{name}", inner)

    for kind in (lc.LakeResource, lc.LakeIOManager):
        yield from nested(kind.__name__, kind.to_config_schema().as_field().config_type.fields)


def variables():
    """Those that a command reads, for which not every one has a flag."""
    read = set()

    class Watched(dict):
        def get(self, name, default=None):
            read.add(name)
            return super().get(name, default)

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", Watched())
        cli.main(["list", "--catalog", f"sqlite:{folder}/none.sqlite"])
    yield "lakechecks list", sorted(name for name in read if name.startswith("LAKECHECKS_"))


def yaml_attributes():
    schema = lc.LakeComponent.get_model_cls().model_json_schema()

    def nested(path, node):
        if not isinstance(node, dict):
            return
        if "$ref" in node:
            yield from nested(path, schema["$defs"][node["$ref"].rpartition("/")[2]])
        if "then" in node:
            yield from nested(f"{path} {node['if']['properties']['rule']['const']}", node["then"])
        if properties := node.get("properties"):
            yield path, sorted(properties)
        for name, inner in (properties or {}).items():
            if name != "defs_state":  # Dagster's own
                yield from nested(f"{path}.{name}", inner)
        for inner in (*node.get("anyOf", ()), *node.get("allOf", ())):
            yield from nested(path, inner)
        for inner in (node.get("items"), node.get("additionalProperties")):
            yield from nested(f"{path}[]", inner)

    yield from nested("attributes", schema)


def names_in(source, definitions):
    repository = definitions.get_repository_def()
    jobs = [job for job in repository.get_all_jobs() if not job.name.startswith("__")]
    graph = repository.asset_graph
    yield f"{source} jobs", sorted(job.name for job in jobs)
    yield f"{source} ops", sorted({node.name for job in jobs for node in job.nodes})
    yield f"{source} sensors", sorted(sensor.name for sensor in repository.sensor_defs)
    yield f"{source} schedules", sorted(schedule.name for schedule in repository.schedule_defs)
    yield f"{source} assets", sorted(key.to_user_string() for key in graph.get_all_asset_keys())
    yield f"{source} checks", sorted(key.to_user_string() for key in graph.asset_check_keys)
    yield f"{source} resources", sorted(definitions.resources)


def default_names():
    every_kind = [
        *(rules.not_null("a"), rules.null_rate("a", max=0.5), rules.no_gaps("a", every=1)),
        *(rules.unique("a"), rules.unique("a", "b"), rules.not_unique("a")),
        *(rules.accepted_values("a", [1]), rules.accepted_range("a", 0), rules.length("b", 1)),
        *(rules.matches("b", "x"), rules.aggregate("a", "sum", min=0), rules.row_count(1)),
        *(rules.concatenation("b", ["a", "c"]), rules.group_row_count("a", 1)),
        *(rules.relationships("a", to="cars"), rules.equal_row_count("cars")),
        *(rules.freshness("c", "1 day"), rules.deadline("06:00"), rules.batch_size(1)),
        *(rules.volume_change(max_drop=0.5), rules.expression("a is small", "a < 5")),
        rules.query("own_query", "FROM shop.orders WHERE a > 5"),
    ]
    assets = [
        dg.AssetSpec("cars", metadata=lc.lake_table(checks=[rules.not_null("a")])),
        dg.AssetSpec(["shop", "orders"], metadata=lc.lake_table(checks=every_kind)),
    ]
    with create_defs_folder_sandbox() as project, warnings.catch_warnings(action="ignore"):
        lake = lc.LakeResource(path=project.project_root / "lake")
        checks = lc.build_lake_checks(lake, assets)
        shared = {"assets": assets, "asset_checks": checks, "resources": {"lake": lake}}
        jobs = [lc.build_checks_job(checks), lc.build_upkeep_job()]
        built = dg.Definitions(**shared, jobs=jobs, sensors=[lc.build_commit_sensor(lake, assets)])
        yield from names_in("builders'", built)
        daily = [lc.build_checks_schedule(checks, "@daily"), lc.build_upkeep_schedule("@daily")]
        yield from names_in("schedules'", dg.Definitions(**shared, schedules=daily))

        (project.defs_folder_path / "lake").mkdir()
        (project.defs_folder_path / "lake" / "defs.yaml").write_text(COMPONENT)
        with project.build_component_tree() as tree:
            yield from names_in("component's", tree.build_defs())
            yield "component's state", [tree.load_component("lake").defs_state_config.key]


NAMES = [python_names, config_fields, variables, yaml_attributes, default_names]
SIGNATURES = [calls, commands]


def released(release, section):
    entries = yaml.safe_load((RELEASED / f"{release}.yaml").read_text())[section].items()
    return {k: (v if isinstance(v, str) else " ".join(v)).split() for k, v in entries}


@pytest.mark.parametrize("read", NAMES)
def test_no_name_is_gone(read):
    now = dict(read())
    for release in RELEASES:
        old = released(release, read.__name__)
        gone = {key: set(names) - set(now.get(key, ())) for key, names in old.items()}
        assert {key: names for key, names in gone.items() if names} == {}, release


def breaks(old, new):
    def bare(words):
        return [word.rstrip("!") for word in words]

    def by_position(words):
        return bare(words[: words.index("*")] if "*" in words else words)

    gone = set(bare(old)) - set(bare(new)) - {"*"}
    moved = [n for i, n in enumerate(by_position(old)) if by_position(new)[i : i + 1] != [n]]
    required = [word for word in new if word.endswith("!") and word not in old]
    return {k: v for k, v in {"gone": gone, "moved": moved, "required": required}.items() if v}


@pytest.mark.parametrize("read", SIGNATURES)
def test_every_call_still_fits(read):
    now = dict(read())
    for release in RELEASES:
        old = released(release, read.__name__)
        assert old.keys() - now.keys() == set(), release
        assert {key: found for key in old if (found := breaks(old[key], now[key]))} == {}, release


def test_the_names_of_this_version_are_listed():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    assert project["project"]["version"] in RELEASES


def test_the_options_are_taken_and_not_only_declared(lake):
    def options(name):
        words = released(RELEASES[-1], "calls")[name]
        return dict.fromkeys(words[words.index("*") + 1 :])

    lc.lake_table(**options("lake_table") | {"partitioned_checks": False})
    unique = rules.unique("id", **options("rules.unique") | {"name": "once"})
    lake.write("t", ROWS, **options("Lake.write") | {"dry_run": False, "checks": [unique]})
    with lake.transaction() as tx:
        tx.write("t", ROWS, **options("Transaction.write"))
    policy = {"severity": "warn", "action": "flag", "warn_above": 1, "error_above": 2}
    lake.set_policy("once", **policy, reason="why", dimension="validity", sample=1)


if __name__ == "__main__":
    found = {
        f.__name__: {key: " ".join(words) for key, words in f() if words or f in SIGNATURES}
        for f in NAMES + SIGNATURES
    }
    print(yaml.safe_dump(found, sort_keys=False, width=90), end="")
