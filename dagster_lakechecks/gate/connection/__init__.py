"""`gated_connection`: a DuckDB connection whose block is one gated transaction."""
