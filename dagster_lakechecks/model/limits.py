"""Bounds, far above real use, that keep a load's bookkeeping small."""

MAX_RULE_CHARACTERS = 1_000_000
MAX_RULE_DEPTH = 200
MAX_VIEW_NESTING = 32
MAX_YAML_REPEATS = 1_000_000
MAX_STAMP_BYTES = 4_000_000
MAX_SAMPLE_ROWS = 100
MAX_SAMPLE_COLUMNS = 100
MAX_SAMPLE_CELL_CHARACTERS = 200
MAX_PARTITIONS = 10_000
"""Of one load, where a rule judges each."""
