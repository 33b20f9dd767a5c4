"""The `cache` command."""

import argparse
from datetime import datetime
from fnmatch import fnmatchcase

from datamodules.core.errors import DataError, printable, quote
from datamodules.core.storage.cache import cache_folder
from datamodules.core.storage.inventory import entries, size_on_disk, spell_size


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
    found = {entry.folder.name: entry for entry in entries(cache)}

    if options.remove:
        for pattern in options.remove:
            if not any(fnmatchcase(name, pattern) for name in found):
                raise DataError(f"No store in {cache} matches {quote(pattern)}. `cache` lists their names.")
        for name, entry in found.items():
            if any(fnmatchcase(name, pattern) for pattern in options.remove):
                size = size_on_disk(entry.folder)
                entry.remove(cache)
                print(printable(f"Removed {name} ({spell_size(size)})"))
        return

    sizes = {name: size_on_disk(entry.folder) for name, entry in found.items()}
    for name, entry in found.items():
        built = datetime.fromtimestamp(entry.folder.stat().st_mtime)
        state = "  (unfinished)" if entry.files is None else ""
        print(printable(f"{spell_size(sizes[name]):>10}  {built:%Y-%m-%d %H:%M}  {name}{state}"))
    print(printable(f"{spell_size(sum(sizes.values())):>10}  in all, in {cache}"))
    if downloaded := size_on_disk(cache / "downloads"):
        print(
            printable(
                f"{spell_size(downloaded):>10}  of raw files in {cache / 'downloads'}, never removed here"
            )
        )
