"""The example on Celery workers, with PostgreSQL and S3.

Each worker, and each machine that starts runs, needs:

- the project, with `pip install ".[postgres,s3]" dagster-celery`;
- one Dagster instance for all: `dagster-postgres`, or on one machine a shared `DAGSTER_HOME`;
- the variables below. The database and the bucket must exist. The role must be able to create
  tables, and the key to read, write, list and delete. On one machine, Celery's broker can be
  `sqla+sqlite:///queue.db` and its backend `db+sqlite:///results.db`;
- `SHOP_INBOX`, a folder that the sensor and all workers see.

In the project's folder, start some workers and then a job:

    celery -A dagster_celery.app worker --pool=solo --prefetch-multiplier=1 --hostname=one@%h &
    celery -A dagster_celery.app worker --pool=solo --prefetch-multiplier=1 --hostname=two@%h &
    dagster job execute -m example_defs.distributed -j good_load
    dagster job execute -m example_defs.distributed -j rejected_load
"""

import dagster as dg
from dagster_celery import celery_executor

from dagster_lakechecks import S3, LakeResource, Postgres
from example_defs.project import build_project

lake = LakeResource(
    catalog=Postgres(
        host=dg.EnvVar("LAKE_PG_HOST"),
        port=dg.EnvVar.int("LAKE_PG_PORT"),
        database=dg.EnvVar("LAKE_PG_DATABASE"),
        user=dg.EnvVar("LAKE_PG_USER"),
        password=dg.EnvVar("LAKE_PG_PASSWORD"),
    ),
    data_path=dg.EnvVar("LAKE_DATA_PATH"),
    s3=S3(
        endpoint=dg.EnvVar("LAKE_S3_ENDPOINT"),
        region=dg.EnvVar("LAKE_S3_REGION"),
        key_id=dg.EnvVar("LAKE_S3_KEY_ID"),
        secret=dg.EnvVar("LAKE_S3_SECRET"),
    ),
)
# The workers read the same two variables.
executor = celery_executor.configured(
    {"broker": {"env": "CELERY_BROKER_URL"}, "backend": {"env": "CELERY_RESULT_BACKEND"}}
)
defs = build_project(lake, executor)
