"""The component for `dg` projects."""
