"""Quoting, and all knowledge of DuckDB's syntax trees. Elsewhere a tree is passed on unread."""
