"""Another client of a lake: DuckDB as it comes, with none of the library's code or settings."""

from importlib.resources import files

import duckdb


def attached(catalog, **options):
    """A client of any catalog. It makes the lake if there is none."""
    if not isinstance(catalog, str):
        form = "postgres:host={host} port={port} dbname={database} user={user} password={password}"
        catalog = form.format(**vars(catalog))
    kind = catalog.partition(":")[0]
    client = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ["ducklake", f"{kind}_scanner"] if kind in ("sqlite", "postgres") else ["ducklake"]:
        folder = files(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
        client.execute(f"LOAD '{folder / name}.duckdb_extension'")
    listed = "".join(f", {name} '{value}'" for name, value in options.items())
    client.execute(f"ATTACH 'ducklake:{catalog}' AS lake (READ_WRITE{listed}); USE lake")
    return client


def other_tool(catalog, sql, **options):
    with attached(catalog, **options) as client:
        return client.execute(sql).fetchall()


def plain_client(options, *, inlining=False):
    """`options` are those of the fixture `lake_options`."""
    catalog = options.get("catalog") or f"sqlite:{options['path']}/catalog.sqlite"
    limit = {} if inlining else {"DATA_INLINING_ROW_LIMIT": 0}
    return attached(catalog, CREATE_IF_NOT_EXISTS=False, **limit)


def ask(options, sql, parameters=None):
    """Run SQL in a new plain client, which has cached nothing."""
    with plain_client(options) as client:
        return client.execute(sql, parameters).fetchall()
