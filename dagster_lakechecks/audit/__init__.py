"""What the lake can tell of its own past: history and verification."""
