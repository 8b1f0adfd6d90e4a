"""Renaming and dropping tables and columns, with all that the library keeps about them."""
