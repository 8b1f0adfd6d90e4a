"""DuckLake itself: attaching, locks, commits, and every read and write of its own tables."""
