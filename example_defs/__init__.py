"""An example project. `make demo` runs it, and `make dev` opens it in the Dagster UI."""

import warnings

# The orders have results by day and backfills in one run. Each process would warn of both.
warnings.filterwarnings("ignore", message=".* is currently in (preview|beta)")
