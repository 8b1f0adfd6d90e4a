"""One file for each kind of rule. `_kind.py` says what a kind is made of."""
