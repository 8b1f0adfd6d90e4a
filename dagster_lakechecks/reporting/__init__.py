"""Results as text, as JSON, as files of rows and as an HTML page."""
