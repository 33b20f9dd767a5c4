"""Lets class paths name a user's own code and our models at once, though both may be in a `models` folder."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path


def reach_users_code() -> None:
    """Whichever `models` Python finds first keeps its names, and gains the other's modules."""
    models = import_module("models")
    own = list(getattr(models, "__path__", []))
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    models.__path__ = pkgutil.extend_path(own, "models")
