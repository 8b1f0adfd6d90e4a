"""The parts of a schema file, checked for their form as they are read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.rules.formats.imported import Unenforced

SECTIONS = ("models", "seeds", "snapshots", "sources", "unit_tests")
_HOLD_TESTS = (*SECTIONS, "tables", "versions", "columns", "constraints", "tests", "data_tests")
_HOLD_CLAUSES = (*_HOLD_TESTS, "freshness")


@dataclass(frozen=True)
class Section:
    """A mapping in a file, which says where it is when it is not of the right form."""

    place: str
    content: Mapping[str, Any]
    left_out: list[Unenforced]

    def get(self, key: str) -> Any:
        """dbt has moved many keys into `config`, and reads them in both places."""
        return self.mapping("config").get(key, self.content.get(key))

    def mapping(self, key: str) -> dict[str, Any]:
        return dict(self._of_type(key, self.content.get(key), Mapping, "a mapping") or {})

    def setting(self, key: str) -> dict[str, Any]:
        return dict(self._of_type(key, self.get(key), Mapping, "a mapping") or {})

    def listed(self, key: str) -> list[Any]:
        return self._of_type(key, self.content.get(key), list, "a list") or []

    def child(self, place: object, content: object) -> "Section":
        place = f"{self.place}, {place}"
        if not isinstance(content, Mapping):
            raise InvalidRule(f"{place}: it must be a mapping, and is {content!r:.60}.")
        return Section(place, {str(key): value for key, value in content.items()}, self.left_out)

    def each(self, key: str, named_by: str | None = "name") -> "Iterator[Section]":
        for number, item in enumerate(self.listed(key), 1):
            name = item.get(named_by) if isinstance(item, Mapping) else None
            child = self.child(f"{key[:-1]} {number if name is None else name}", item)
            if named_by and not (isinstance(name, str | int | float) and str(name)):
                raise InvalidRule(f"{child.place}: it has no `{named_by}`. Give it one.")
            if key not in ("constraints", "unit_tests"):  # they hold no tests
                child.note_stray_keys()
            yield child

    def note_stray_keys(self) -> None:
        """A mistyped `tests`, or one that slipped into `config`, would drop all that it holds."""
        notes = [
            Unenforced(f"{self.place}, {key}", f"dbt knows no such key. Did you mean {meant!r}?")
            for key in map(str, self.content.keys() - {*_HOLD_CLAUSES, "version"})
            for meant in get_close_matches(key.lower(), _HOLD_CLAUSES, 1, 0.8)
        ]
        notes += [
            Unenforced(f"{self.place}, config, {key}", "dbt does not read it under `config`.")
            for key in self.mapping("config").keys() & set(_HOLD_TESTS)
        ]
        self.left_out.extend(note for note in sorted(notes) if note not in self.left_out)

    @property
    def name(self) -> str:
        return str(self.content["name"])

    @property
    def tests(self) -> list[Any]:
        return [*self.listed("data_tests"), *self.listed("tests")]

    @property
    def constraints(self) -> list[dict[str, Any]]:
        return [
            {**each.content, **{key: each.listed(key) for key in ("columns", "to_columns")}}
            for each in self.each("constraints", "type")
        ]

    def _of_type(self, key: str, value: Any, wanted: type, words: str) -> Any:
        if value is not None and not isinstance(value, wanted):
            raise InvalidRule(f"{self.place}: {key} must be {words}, and is {value!r:.60}.")
        return value
