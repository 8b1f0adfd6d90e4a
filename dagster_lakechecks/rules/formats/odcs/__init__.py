"""The Open Data Contract Standard, read as rules and written from them."""
