"""The requests that one append sends to PostgreSQL and to S3: `python -m benchmarks.requests`.

The server logs its statements, and DuckDB its HTTP requests.
"""

from collections import Counter

from benchmarks import events
from dagster_lakechecks import Lake
from tests import servers

N_ROWS, BATCH = 5_000_000, 50_000


def main():
    servers.forget_ambient_credentials()
    with servers.running_postgres() as postgres, servers.running_s3() as s3:
        postgres.sql("ALTER SYSTEM SET log_statement = 'all'")
        postgres.sql("SELECT pg_reload_conf()")
        with postgres.catalog() as catalog:
            options = {"catalog": catalog, "data_path": s3.new_data_path(), "s3": s3.credentials}
            with Lake(**options) as lake:
                events.fill(lake, N_ROWS)
                lake.write("events", events.rows(N_ROWS, BATCH), mode="append")
            lake = Lake(**options)
            connection = lake.connection()
            connection.execute("CALL enable_logging('HTTP')")
            for turn, work in enumerate(["first of a process", "next", "plain insert"], start=1):
                batch = events.rows(N_ROWS + turn * BATCH, BATCH)
                connection.execute("CALL truncate_duckdb_logs()")
                before = postgres.n_statements()
                if work == "plain insert":
                    connection.execute("INSERT INTO events FROM batch")
                else:
                    lake.write("events", batch, mode="append")
                n_statements = postgres.n_statements() - before
                sent = connection.execute("SELECT request.type FROM duckdb_logs_parsed('HTTP')")
                kinds = Counter(kind for (kind,) in sent.fetchall())
                print(f"{work}: {n_statements} to the catalog, {kinds.total()} to S3", dict(kinds))


if __name__ == "__main__":
    main()
