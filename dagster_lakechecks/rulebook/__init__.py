"""How rules are stored in the lake, as views and records."""
