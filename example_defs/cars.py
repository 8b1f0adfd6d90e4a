"""A table of cars, with a good load, a rejected one and a flagged one.

data/mtcars.csv holds 32 cars from Motor Trend, 1974 (Henderson and Velleman, 1981).
"""

from pathlib import Path

import dagster as dg
import pyarrow as pa
import pyarrow.csv

from dagster_lakechecks import Query, lake_table, rules

MTCARS = Path(__file__).parent / "data" / "mtcars.csv"
NEW_CARS = pa.table(
    {"model": ["Saab 99", "Audi 100 LS"], "mpg": [24.5, 23.0], "cyl": [4, 40], "hp": [87, 91]}
)


class CarsConfig(dg.Config):
    new_cars: bool = False
    """Add two cars, one of them with a typing error, instead of loading the 32 afresh."""
    flag: bool = False
    """Commit even if a check fails, and record that."""


@dg.asset(
    group_name="cars",
    owners=["team:data"],
    metadata=lake_table(
        not_null="mpg",
        author="Data Manager",
        checks=[
            rules.expression(
                "cyl_known", "cyl IN (4, 6, 8)", label="cyl is 4, 6 or 8", listing=["model", "cyl"]
            ),
            rules.expression("hp_plausible", "hp > 0 AND hp < 500", label="hp is plausible"),
            rules.unique("model", name="model_unique"),
        ],
    ),
)
def cars(config: CarsConfig) -> dg.Output[pa.Table]:
    """Cars from the road tests of Motor Trend, 1974."""
    if not config.new_cars:
        return dg.Output(pyarrow.csv.read_csv(MTCARS), metadata=lake_table(message="Load the cars"))
    this_load = lake_table(
        mode="merge", key="model", action="flag" if config.flag else None, message="Add two cars"
    )
    return dg.Output(NEW_CARS, metadata=this_load)


@dg.asset(
    group_name="cars",
    deps=[cars],
    metadata=lake_table(checks=[rules.row_count(min=1)], message="Sum up the cars"),
)
def cars_by_cylinders() -> Query:
    """The number of cars and their mean fuel economy, by cylinders."""
    return Query("SELECT cyl, count(*) AS n_cars, round(avg(mpg), 1) AS mpg FROM cars GROUP BY cyl")


ASSETS = [cars, cars_by_cylinders]


def _job(name: str, description: str, config: CarsConfig):
    return dg.define_asset_job(
        name, ASSETS, description=description, config=dg.RunConfig(ops={"cars": config})
    )


JOBS = [
    _job("good_load", "Load the 32 cars.", CarsConfig()),
    _job("rejected_load", "Add a car with 40 cylinders.", CarsConfig(new_cars=True)),
    _job("flagged_load", "Add it anyway, flagged.", CarsConfig(new_cars=True, flag=True)),
]
