"""The lake's checks as Dagster's asset checks."""
