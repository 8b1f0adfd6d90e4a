"""Looking after a lake: upkeep, and restoring a table."""
