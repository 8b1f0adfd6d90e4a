"""Reading rules from files and from plain data."""
