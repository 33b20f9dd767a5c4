"""The `cache` command."""

import argparse
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path

from datamodules.core.errors import DataError, printable, quote
from datamodules.core.storage.cache import cache_folder
from datamodules.core.storage.inventory import Entry, entries, size_on_disk, spell_size


def run(flags: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "datamodules cache", description="List the prepared stores, or remove some."
    )
    parser.add_argument(
        "--cache_dir", "--data.cache_dir", help="Unset: DATAMODULES_CACHE, or your cache folder."
    )
    parser.add_argument(
        "--remove", nargs="+", metavar="NAME", help="Names from the list, or patterns like 'mind*'."
    )
    options = parser.parse_args(flags)
    cache = cache_folder(options.cache_dir)
    stores = {entry.folder.name: entry for entry in entries(cache)}
    if options.remove:
        _remove_stores(cache, stores, patterns=options.remove)
    else:
        _list_stores(cache, stores)


def _remove_stores(cache: Path, stores: dict[str, Entry], patterns: list[str]) -> None:
    """Remove the stores that match a pattern. If any pattern matches none, nothing is removed."""
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in stores):
            raise DataError(f"No store in {cache} matches {quote(pattern)}. `cache` lists their names.")
    for name, entry in stores.items():
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            size = size_on_disk(entry.folder)
            entry.remove(cache)
            print(printable(f"Removed {name} ({spell_size(size)})"))


def _list_stores(cache: Path, stores: dict[str, Entry]) -> None:
    sizes = {name: size_on_disk(entry.folder) for name, entry in stores.items()}
    for name, entry in stores.items():
        built = datetime.fromtimestamp(entry.folder.stat().st_mtime)
        state = "  (unfinished)" if entry.files is None else ""
        _print_row(sizes[name], f"{built:%Y-%m-%d %H:%M}  {name}{state}")
    _print_row(sum(sizes.values()), f"in all, in {cache}")

    downloads = cache / "downloads"
    downloads_size = size_on_disk(downloads)
    if downloads_size:
        _print_row(downloads_size, f"of raw files in {downloads}, never removed here")


def _print_row(size: int, description: str) -> None:
    print(printable(f"{spell_size(size):>10}  {description}"))
