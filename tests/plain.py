"""Another client of a lake: DuckDB as it comes, with none of the library's code or settings."""

from importlib.resources import files

import duckdb


def plain_client(options, *, inlining=False):
    """`options` are those of the fixture `lake_options`."""
    client = duckdb.connect()
    catalog, attach = options.get("catalog"), [] if inlining else ["DATA_INLINING_ROW_LIMIT 0"]
    if catalog is None:
        scanner, target = "sqlite_scanner", f"sqlite:{options['path']}/catalog.sqlite"
    else:
        scanner = "postgres_scanner"
        target = (
            f"postgres:host={catalog.host} port={catalog.port} dbname={catalog.database} "
            f"user={catalog.user} password={catalog.password}"
        )
    for name in ("ducklake", scanner):
        folder = files(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
        client.execute(f"LOAD '{folder / name}.duckdb_extension'")
    attach.append("CREATE_IF_NOT_EXISTS false")
    client.execute(f"ATTACH 'ducklake:{target}' AS lake ({', '.join(attach)}); USE lake")
    return client


def ask(options, sql, parameters=None):
    """Run SQL in a new plain client, which has cached nothing."""
    with plain_client(options) as client:
        return client.execute(sql, parameters).fetchall()
