"""The transaction that checks itself: lock, steps, decision, commit and retry."""
