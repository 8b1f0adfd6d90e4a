"""Rules that are proposed, and not applied."""
