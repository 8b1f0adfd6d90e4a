"""The project around some schema files, and what in it only dbt can apply."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from dagster_lakechecks.rules.formats import documents
from dagster_lakechecks.rules.formats.dbt import jinja
from dagster_lakechecks.rules.formats.dbt.sections import Section
from dagster_lakechecks.rules.formats.dbt.thresholds import CONFIGS

PROJECT_FILE = "dbt_project.yml"

_OF_TESTS = (*CONFIGS, "where", "enabled")
_OF_TABLES = (*jinja.PLACING, "freshness", "loaded_at_field", "loaded_at_query")
_MATTER = {
    **dict.fromkeys(("tests", "data_tests"), _OF_TESTS),
    **dict.fromkeys(("models", "seeds", "snapshots", "sources"), _OF_TABLES),
}


@dataclass(frozen=True)
class DbtProject:
    root: Path
    settings: Section

    @classmethod
    def around(cls, path: Path) -> Self | None:
        for folder in (path.resolve(), *path.resolve().parents):
            if (file := folder / PROJECT_FILE).is_file():
                content = documents.load(file, as_typed=False)
                return cls(folder, Section(str(folder), {}, []).child(PROJECT_FILE, content))
        return None

    def files(self, kinds: str, *suffixes: str) -> list[Path]:
        """`kinds` is such as "model seed", for the folders of `model-paths` and `seed-paths`."""
        named = (self.settings.listed(f"{kind}-paths") or [f"{kind}s"] for kind in kinds.split())
        folders = (self.root / str(name) for names in named for name in names)
        return sorted({file for folder in folders for file in files_in(folder, *suffixes)})

    def macros(self) -> list[dict[str, str]]:
        texts = map(_text, self.files("macro test", ".sql"))
        names = (name for text in texts for name in jinja.macros_defined(text))
        return [{"name": name, "package_name": ""} for name in names]

    def configs(self) -> Iterator[str]:
        """Those that can move a table or change a verdict."""
        for section, keys in _MATTER.items():
            for found in _settings(section, self.settings.content.get(section), keys):
                yield f"{PROJECT_FILE}, {found}"
        for file in self.files("model snapshot", ".sql", ".py"):
            if given := jinja.placing_in(_text(file)):
                yield f"{self._name(file)}, {' and '.join(given)}"
        for name in sorted(jinja.own_macros(self.macros()).intersection(jinja.NAMING)):
            yield f"the macro {name}"

    def tests(self) -> Iterator[str]:
        """Those that are in none of its schema files."""
        for file in self.files("test", ".sql"):
            if {"generic", "fixtures"}.isdisjoint(Path(self._name(file)).parts):
                yield f"the singular test {file.stem}"
        installed = self.root / str(self.settings.get("packages-install-path") or "dbt_packages")
        for models in sorted(installed.glob("*/models")):
            if files_in(models, ".yml", ".yaml"):
                yield f"the tests of the package {models.parent.name}"

    def _name(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.root)).as_posix()


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """As dbt does, it skips hidden files and an editor's backups."""
    found = (file for file in folder.rglob("[!.#~]*") if file.suffix.lower() in suffixes)
    return sorted(filter(Path.is_file, found))


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")


def _settings(place: str, tree: Any, keys: tuple[str, ...]) -> Iterator[str]:
    for key, value in tree.items() if isinstance(tree, Mapping) else ():
        if str(key).lstrip("+") in keys or value == "ephemeral":
            yield f"{place}.{key}"
        elif not str(key).startswith("+"):
            yield from _settings(f"{place}.{key}", value, keys)
