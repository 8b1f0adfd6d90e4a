"""dbt's tests and constraints as rules."""
