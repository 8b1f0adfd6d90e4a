"""A small shop with made-up customers. docs/guides/example.md walks through it."""
