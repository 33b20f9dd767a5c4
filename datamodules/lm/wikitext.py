"""WikiText's Parquet copy, which has a row for each line of the published text."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from datamodules.core.errors import DataError
from datamodules.core.formats.numerals import string_buffers
from datamodules.core.formats.reader import format_of
from datamodules.core.sources.download import Download, download
from datamodules.core.sources.files import RawFile
from datamodules.lm.records import TextColumn

TERMS = "CC BY-SA"
HUB = "https://huggingface.co/datasets/Salesforce/wikitext/resolve/b08601e04326c79dfdd32d625aee71d232d685c3"
TEXT_SHA1 = {
    "wikitext-2-v1": {
        "train": "863f29c46ef9d167fff4940ec821195882fe29d1",
        "validation": "0418625c8b4da6e4b5c7a0b9e78d4ae8f7ee5422",
        "test": "c7b8ce0aa086fb34dab808c5c49224211eb2b172",
    },
    "wikitext-103-v1": {
        "train": "b7497e2dfe77e72cfef5e3dbc61b7b53712ac211",
        "validation": "c326ac59dc587676d58c422eb8a03e119582f92b",
        "test": "8a5befc548865cec54ed4273cf87dbbad60d1e47",
    },
}
_ROWS_AT_ONCE = 1024


def is_parquet_copy(sources: Sequence[Any], column: TextColumn) -> bool:
    """The copy's rows keep their line feeds. Other Parquet files have a document in each row."""
    if any(format_of(source) != "parquet" for source in sources):
        return False
    first_rows = next(column.texts(sources[0], _ROWS_AT_ONCE), None)
    if first_rows is None:
        return False
    return all(text == "" or text.endswith("\n") for text in first_rows.to_pylist())


def published_text(shards: Sequence[RawFile], column: TextColumn) -> Iterator[bytes]:
    """The text as it was before its blank lines became empty rows."""
    for shard in shards:
        for texts in column.texts(shard, _ROWS_AT_ONCE):
            lines = pc.if_else(pc.equal(texts, ""), " \n", texts)
            data, bounds = string_buffers(lines)
            yield data[bounds[0] : bounds[-1]].tobytes()


def download_parquet_copy(edition: str, folder: Path) -> list[Path]:
    paths = []
    for split in ("train", "validation", "test"):
        count = 2 if "103" in edition and split == "train" else 1
        names = [f"{split}-{number:05}-of-{count:05}.parquet" for number in range(count)]
        downloads = [Download(name, urls=(f"{HUB}/{edition}/{name}",), terms=TERMS) for name in names]
        shards = [download(file, folder) for file in downloads]
        try:
            sha1 = _text_sha1(shards)
            if edition in TEXT_SHA1 and sha1 != TEXT_SHA1[edition][split]:
                raise DataError(f"The text in {downloads[0].urls[0]} is not the published text.")
        except DataError:
            for shard in shards:
                shard.unlink()
            raise
        paths += shards
    return paths


def _text_sha1(shards: Sequence[Path]) -> str:
    digest = hashlib.sha1()
    for data in published_text([RawFile(shard) for shard in shards], TextColumn("text")):
        digest.update(data)
    return digest.hexdigest()
