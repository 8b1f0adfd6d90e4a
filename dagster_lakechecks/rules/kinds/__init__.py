"""Each kind of rule whole: its constructor, and then its class. `_kind.py` has their bases."""
