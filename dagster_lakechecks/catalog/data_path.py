"""Making sure that a lake which exists is read and written where its files are."""

from pathlib import Path

import duckdb

from dagster_lakechecks.catalog import paths
from dagster_lakechecks.catalog.config import LakeConfig
from dagster_lakechecks.model.errors import LakeUnavailable


def confirm(connection: duckdb.DuckDBPyConnection, config: LakeConfig, schema: str) -> str | None:
    """Refuse a data path that is not the lake's. Gives the absolute form of a relative one.

    `schema` is the quoted schema of DuckLake's own tables.
    """

    def holds_files(folder: str) -> bool | None:
        """None if the lake has no file that could tell."""
        some = paths.CatalogPaths(connection, schema, folder).files("end_snapshot IS NULL LIMIT 20")
        inside = [path for path in some if path.startswith(folder)]
        return any(paths.exists(connection, path) for path in inside) if inside else None

    ((stored,),) = connection.execute(
        f"SELECT value FROM {schema}.ducklake_metadata WHERE key = 'data_path'"
    ).fetchall()
    on_disk, given = paths.local(stored), config.data_location
    relative = on_disk if on_disk and not on_disk.is_absolute() else None
    if config.path is not None and given:
        if paths.is_same_folder(stored, given):
            return None
        if on_disk and on_disk.name == "data":  # the folder may have been moved or copied
            home = on_disk.parent
            was_ours = not relative and (not home.exists() or (home / "catalog.sqlite").exists())
            if holds_files(given) or (was_ours and not holds_files(stored)):
                return None
        raise LakeUnavailable(
            f"The lake in {config} keeps its files in {stored}, and not in its data/ folder. "
            f"Open it with catalog='sqlite:{config.file}'."
        )
    if relative is None:
        if given is None or paths.is_same_folder(stored, given):
            return None
        raise LakeUnavailable(
            f"The lake at {config} keeps its files in {stored}, and not in {given}. Leave "
            "data_path out. If the files have moved, set the attach option OVERRIDE_DATA_PATH."
        )
    folder = given or paths.real_folder(str(config.folder / relative))
    found = holds_files(folder)
    if found or (found is None and (given or config.read_only or _adjoins(config, Path(folder)))):
        return None if given else folder
    raise LakeUnavailable(
        f"The lake at {config} has the relative data path {stored!r}, and no file of it was found "
        f"in {folder}. Give the folder that is meant as data_path."
    )


def _adjoins(config: LakeConfig, folder: Path) -> bool:
    """Whether the folder holds the catalog or lies beside it, and is not `lake/lake`."""
    home = config.file.parent if config.file else None
    return home == folder or (home == folder.parent and folder.name != folder.parent.name)
