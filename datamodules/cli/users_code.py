"""Lets class paths name a user's own code and our models at once, though both may be in a `models` folder."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path


def reach_users_code() -> None:
    """Whichever `models` Python finds first keeps its names, and gains the other's modules."""
    models = import_module("models")
    package_folders = list(getattr(models, "__path__", []))
    working_folder = str(Path.cwd())
    if working_folder not in sys.path:
        sys.path.append(working_folder)
    models.__path__ = pkgutil.extend_path(package_folders, "models")
