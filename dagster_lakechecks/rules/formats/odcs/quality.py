"""The rules under `quality`, with their names and severities."""

from dataclasses import replace

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.policy import Dimension, Severity
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.formats.odcs import extension, metrics, queries
from dagster_lakechecks.rules.formats.odcs.collecting import Collector
from dagster_lakechecks.rules.formats.odcs.contract import Fields
from dagster_lakechecks.rules.formats.odcs.elements import Element
from dagster_lakechecks.rules.formats.odcs.operators import OPERATORS
from dagster_lakechecks.rules.kinds import _arguments as given

DIMENSIONS: dict[Dimension, tuple[str, ...]] = {
    "completeness": ("completeness", "cp"),
    "uniqueness": ("uniqueness", "uq"),
    "validity": ("conformity", "cf", "accuracy", "ac"),
    "consistency": ("consistency", "cs"),
    "freshness": ("timeliness", "tm"),
    "volume": ("coverage", "cv"),
}
_SEVERITIES: dict[str, Severity] = {
    **dict.fromkeys(("error", "critical", "fatal", "high"), "error"),
    **dict.fromkeys(("warning", "warn", "info", "low"), "warn"),
}
_KEYS_OF = {
    "library": ("metric", "rule", "arguments", *OPERATORS),
    "sql": ("query", *OPERATORS),
    "custom": ("engine", "implementation"),
}


def collect(found: Collector, element: Element) -> None:
    for index, fields in enumerate(element.fields.get("quality") or ()):
        title = fields.get("name") or fields.get("id")
        key = f"quality[{index}]" + (f" ({title})" if title else "")
        rule = None
        with found.clause(element, key):
            rule = _standard(fields, element)
            for other in _keys_of_other_types(fields):
                found.leave(element, f"{key} {other}", f"A {_type(fields)} rule has no such key.")
        for custom in fields.get("customProperties") or ():
            if custom.get("property") == extension.OURS:
                with found.clause(element, f"{key} customProperties"):
                    rule = extension.applied(custom.get("value"), rule, fields, element)
        if rule is None:
            continue
        if (severity := _SEVERITIES.get((fields.get("severity") or "error").lower())) is None:
            reason = f"{fields['severity']!r} is taken for error. Give error, warning or info."
            found.leave(element, f"{key} severity", reason)
        with found.clause(element, key):
            found.add(element, _described(rule, fields, severity or "error"))


def _type(fields: Fields) -> str:
    implied = "library" if fields.get("metric") or fields.get("rule") else "text"
    return str(fields.get("type") or ("sql" if fields.get("query") else implied)).lower()


def _standard(fields: Fields, element: Element) -> Rule:
    match _type(fields):
        case "library" if fields.get("metric") or fields.get("rule"):
            return metrics.of_library(fields, element)
        case "sql":
            return queries.of_sql(fields, element)
        case "custom" if fields.get("engine") == extension.OURS:
            return extension.rule_in(fields.get("implementation"))
        case "custom":
            raise InvalidRule(f"It is for another engine, {fields.get('engine')}.")
        case "text" | "library":
            raise InvalidRule("It is text for people, with no metric or query.")
    raise InvalidRule(f"The standard has no type {fields['type']!r} of rule.")


def _keys_of_other_types(fields: Fields) -> list[str]:
    others = {key for keys in _KEYS_OF.values() for key in keys} - set(_KEYS_OF[_type(fields)])
    return [key for key in fields if key in others and fields[key] is not None]


def _described(rule: Rule, fields: Fields, severity: Severity) -> Rule:
    def text(key: str) -> str | None:
        return given.text(key, fields[key]) if (fields.get(key) or "").strip() else None

    said = (fields.get("dimension") or "").lower()
    dimension = next((d for d, names in DIMENSIONS.items() if said in names), rule.policy.dimension)
    policy = replace(
        rule.policy, severity=severity, dimension=dimension, reason=text("businessImpact")
    )
    # An id need only be unique in its own list, and our names are lake-wide.
    stem, label = text("id") or rule.stem, (text("description") or rule.label).strip()
    return replace(rule, name=text("name"), stem=stem, label=label, policy=policy)
