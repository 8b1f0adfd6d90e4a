"""Data checks that live in a DuckLake catalog, gate every write, and show in Dagster.

`__init__.pyi` lists the names. Each is imported on first use, so that scripts and the command line
don't pay for Dagster.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
