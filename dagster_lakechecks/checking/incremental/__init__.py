"""Counting a view's rows at the cost of the batch. See docs/reference/performance.md."""
