"""Downloads whole folders of a Hugging Face dataset, whose file names have to be asked for."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import quote, urljoin

from datamodules.core.errors import DataError, without_credentials
from datamodules.core.sources import web
from datamodules.core.sources.download import Download, download, require_space
from datamodules.core.sources.files import natural_order
from datamodules.core.storage.cache import exclusive


class _Entry(NamedTuple):
    """A file in a listing."""

    name: str
    size: int
    checksum: str | None


def fetch_folders(dataset: str, folders: Mapping[str, Path], ending: str, terms: str) -> list[Path]:
    """Download the files with `ending` from each path in the repository into its local folder.

    Returns them folder by folder, each in natural order. A path's listing is saved beside its folder, as
    `<folder>.json`, so a copy of the folders' parent is all that a mirror needs.
    """
    downloads = []
    for path, folder in folders.items():
        for entry in _list(dataset, path, folder, ending):
            name = quote(entry.name)
            urls = [f"{web.HUB}/datasets/{dataset}/resolve/main/{_quoted(path)}/{name}"]
            if web.mirror():
                urls.insert(0, f"{web.mirror()}/{_quoted(folder.name)}/{name}")
            downloads.append((Download(entry.name, tuple(urls), entry.size, entry.checksum, terms), folder))
    if downloads:
        require_space(downloads, downloads[0][1].parent)
    return [download(file, folder) for file, folder in downloads]


def _quoted(path: str) -> str:
    return quote(path, safe="/=")


def _list(dataset: str, path: str, folder: Path, ending: str) -> list[_Entry]:
    saved = folder.with_name(f"{folder.name}.json")
    urls = [f"{web.hub_endpoint()}/api/datasets/{dataset}/tree/main/{_quoted(path)}"]
    if web.mirror():
        urls.insert(0, f"{web.mirror()}/{_quoted(saved.name)}")
    failures = []
    for url in urls:
        try:
            listing = _all_pages(url)
            entries = _entries(listing, ending)
        except web.Failure as failure:
            failures.append(f"  {without_credentials(url)}: {failure}")
            continue
        with exclusive(saved):
            saved.write_text(json.dumps(listing))
        return entries
    raise DataError(
        "\n".join([f"Could not list {path} of {dataset}:", *failures])
        + "\nPass a folder of your own as root (--data.root FOLDER). "
        f"Or set DATAMODULES_MIRROR to the address of a folder that holds {saved.name} and its files."
    )


def _all_pages(first: str) -> list[Any]:
    listing = []
    url: str | None = first
    while url:
        page, url = web.with_retries(url, partial(_page, url))
        listing += page
    return listing


def _page(url: str) -> tuple[list[Any], str | None]:
    """Its items, and the address of the next page."""
    with web.get(url) as response:
        body = response.content
    try:
        items = json.loads(body)
    except ValueError:
        items = None
    if not isinstance(items, list):
        raise web.Failure("it sent something other than a listing")
    following = response.links.get("next", {}).get("url")
    return items, web.at_hub_endpoint(urljoin(url, following)) if following else None


def _entries(listing: list[Any], ending: str) -> list[_Entry]:
    entries = []
    try:
        for item in listing:
            if item["path"].endswith(ending) and item.get("type") != "directory":
                checksum = f"sha256:{item['lfs']['oid']}" if item.get("lfs") else None
                entries.append(_Entry(PurePosixPath(item["path"]).name, int(item["size"]), checksum))
    except (AttributeError, KeyError, TypeError, ValueError):
        raise web.Failure("it sent something other than a listing") from None
    if not entries:
        raise web.Failure(f"it lists no {ending} files")
    return sorted(entries, key=lambda entry: natural_order(entry.name))
