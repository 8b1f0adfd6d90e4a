"""Rejected loads, kept outside the lake's snapshots."""
