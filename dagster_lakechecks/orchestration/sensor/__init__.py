"""The sensor on other clients' commits."""
