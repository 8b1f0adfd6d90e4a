"""The sensors: on other clients' commits, and on loads that someone should hear of."""
