"""Turns text into a store: tokenise into parts, learn the vocabulary, then write each split's ids.

A split is `tokens` and `ends`, the place after each document's last token. A part has `codes` in place of
tokens, which index its `distinct` strings unless the encoder's vocabulary is fixed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, quote
from datamodules.core.prepare.chunks import grouped
from datamodules.core.prepare.jobs import Workers
from datamodules.core.prepare.parts import Part, part, rows_of, write_parts
from datamodules.core.sources.files import RawFile
from datamodules.core.sources.paths import Files
from datamodules.core.storage.cache import stamp
from datamodules.core.storage.store import Store, StoreWriter, digest_of
from datamodules.core.text.vocabulary import id_dtype
from datamodules.core.threads import cores
from datamodules.lm.encoders import Encoder, FixedEncoder
from datamodules.lm.reader import DOCUMENT_END, GOES_ON, Reader, Segments
from datamodules.lm.variants import SPLITS, VARIANTS
from datamodules.lm.vocabulary import learn_symbols, read_symbols

PART_BYTES = 4 << 20
_MOST_HELD_OUT = 5_000_000


@dataclass(frozen=True)
class StoreOptions:
    """The options that shape the store."""

    variant: str
    tokenizer: str
    eos: bool
    lowercase: bool
    min_count: int
    max_vocabulary: int | None
    document: str | None
    text_field: str


def prepare(
    writer: StoreWriter,
    scratch: Path,
    files: Files,
    encoder: Encoder,
    options: StoreOptions,
    workers: Workers,
) -> None:
    splits = {}
    for split, sources in files.items():
        if split != "vocabulary":
            splits[split] = _tokenise(sources, scratch, encoder, options, workers)
            if not any(Store(found.folder).meta["has_text"] for found in splits[split]):
                raise DataError(f"The {split} split is empty: {sources[0]} has no text.")
    if "val" not in splits:
        held_out = [split for split in SPLITS[1:] if split not in splits]
        splits |= _hold_out(splits["train"], held_out, files["train"][-1])
        for split in held_out:
            writer.count(f"{split} tokens taken from the end of the training text", _size(splits[split]))

    if isinstance(encoder, FixedEncoder):
        symbols, special = encoder.symbols, {"end": encoder.end}
    else:
        if "vocabulary" in files:
            symbols = read_symbols(files["vocabulary"][0], encoder.special)
        else:
            counts = workers.map("counting", _counts, splits["train"])
            symbols = learn_symbols(counts, encoder.special, options.min_count, options.max_vocabulary)
        special = {role: pc.index(symbols, symbol).as_py() for role, symbol in encoder.special.items()}
    writer.append_strings("vocabulary.tokens", symbols)
    writer.meta |= {"special": special, "sizes": {"vocabulary": len(symbols), "unit": encoder.unit}}

    name = digest_of(writer.digest("vocabulary.tokens.values") + writer.digest("vocabulary.tokens.offsets"))
    listing = part(scratch / name, lambda own: own.append_strings("symbols", symbols)).folder
    encode = partial(_encode, listing=listing, unknown=special.get("unknown"))
    for split, parts in splits.items():
        for tokens, ends, unknown in workers.map(f"writing {split}", encode, parts):
            writer.append(f"{split}.ends", ends + writer.rows(f"{split}.tokens"))
            writer.append(f"{split}.tokens", tokens)
            writer.count(f"{split} tokens outside the vocabulary", unknown)
        if not len(ends) or ends[-1] < len(tokens):
            writer.append(f"{split}.ends", np.array([writer.rows(f"{split}.tokens")]))
    _compare_with_published(writer, splits, options)


def _size(parts: Sequence[Part]) -> int:
    return sum(len(found.rows) for found in parts)


def _tokenise(
    sources: Sequence[RawFile], scratch: Path, encoder: Encoder, options: StoreOptions, workers: Workers
) -> list[Part]:
    """Small files share a job, and a large one has its own, with as many threads as there are spare cores."""
    reader = Reader(encoder.cut, encoder.unit, options.document, options.text_field, options.variant)
    one_text = options.variant.startswith("wikitext")
    groups = (
        [list(sources)] if one_text else list(grouped(sources, lambda f: f.path.stat().st_size, PART_BYTES))
    )
    settings = [asdict(options), getattr(encoder, "version", None), PART_BYTES]
    jobs = [
        (group, scratch / digest_of([settings, [[str(f), stamp(f.path)] for f in group]])) for group in groups
    ]
    write = partial(_write, encoder=encoder, eos=options.eos)
    run = partial(_run, reader=reader, write=write, size=PART_BYTES, threads=max(1, cores() // len(jobs)))
    parts = [found for some in workers.map("tokenising", run, jobs) for found in some]
    if parts and Store(parts[-1].folder).meta["ends_file"] and options.eos:
        return rows_of(
            parts, range(_size(parts) - 1)
        )  # a separator goes between files, and not after the last
    return parts


def _run(
    job: tuple[list[RawFile], Path], reader: Reader, write: partial, size: int, threads: int
) -> list[Part]:
    blocks = grouped(reader.segments(job[0]), lambda block: block.texts.nbytes, size)
    return write_parts(job[1], blocks, write, threads)


def _write(writer: StoreWriter, blocks: Sequence[Segments], encoder: Encoder, eos: bool) -> None:
    distinct, rows = encoder.split(blocks)
    ends = np.concatenate([block.ends for block in blocks])
    closed = (ends != GOES_ON) & eos
    opened = np.append(not blocks[0].context, ends[:-1] != GOES_ON) & ("open" in encoder.special)
    if isinstance(encoder, FixedEncoder):
        marks = [0, encoder.end]
    else:
        marks = [len(distinct), len(distinct) + 1]
        added = [encoder.special.get("open", encoder.special["end"]), encoder.special["end"]]
        writer.append_strings("distinct", distinct := pa.concat_arrays([distinct, pa.array(added)]))
    wanted = np.column_stack([opened, closed])
    places = np.column_stack([rows.offsets[:-1], rows.offsets[1:]])[wanted]
    codes = np.insert(
        rows.values.astype(id_dtype(len(distinct))), places, np.broadcast_to(marks, wanted.shape)[wanted]
    )
    writer.append("codes", codes)
    writer.append("ends", (rows.offsets[1:] + np.cumsum(wanted.sum(1)))[ends == DOCUMENT_END])
    writer.meta |= {"rows": len(codes), "has_text": len(rows.values) > 0, "ends_file": blocks[-1].ends_file}


def _ends(piece: Part) -> np.ndarray:
    """The ends of documents within some rows of a part, counted from the first of those rows."""
    ends = Store(piece.folder).array("ends") - piece.rows.start
    return np.unique(ends[(ends > 0) & (ends <= len(piece.rows))])


def _hold_out(parts: Sequence[Part], splits: Sequence[str], file: RawFile) -> dict[str, list[Part]]:
    """Give each of `splits` a twentieth from the end. A cut moves on to a document's end, if one is near."""
    total = _size(parts)
    share = min(total // 20, _MOST_HELD_OUT)
    if not share:
        raise DataError(f"{file} has {total} tokens, too few to hold some out. Give a validation file.")
    cuts = [0]
    for cut in range(total - share * len(splits), total, share):
        start = cut - 1
        for piece in rows_of(parts, range(start, start + share // 2 + 1)):
            if len(ends := _ends(piece)):
                cut = start + int(ends[0])
                break
            start += len(piece.rows)
        cuts.append(cut)
    bounds = zip(["train", *splits], cuts, [*cuts[1:], total], strict=True)
    return {split: rows_of(parts, range(start, stop)) for split, start, stop in bounds}


def _counts(piece: Part) -> tuple[pa.Array, np.ndarray]:
    distinct = Store(piece.folder).string_array("distinct")
    return distinct, np.bincount(piece.array("codes"), minlength=len(distinct))


def _encode(piece: Part, listing: Path, unknown: int | None) -> tuple[np.ndarray, np.ndarray, int]:
    """The ids, the ends of documents, and how many tokens were outside the vocabulary."""
    store, codes = Store(piece.folder), piece.array("codes")
    if "distinct" not in store:
        return codes.copy(), _ends(piece), 0
    symbols, distinct = Store(listing).string_array("symbols"), store.string_array("distinct")
    ids = pc.index_in(distinct, symbols).fill_null(-1).to_numpy()
    missing = np.count_nonzero((ids < 0).take(codes)) if (ids < 0).any() else 0
    if missing and unknown is None:
        symbol = distinct[codes[(ids < 0).take(codes).argmax()]]
        raise DataError(f"The held-out text has {quote(symbol)}, which the training text's alphabet lacks.")
    return (
        np.where(ids < 0, unknown or 0, ids).astype(id_dtype(len(symbols))).take(codes),
        _ends(piece),
        int(missing),
    )


def _compare_with_published(
    writer: StoreWriter, splits: Mapping[str, list[Part]], options: StoreOptions
) -> None:
    variant = VARIANTS[options.variant]
    if variant.counts and options.tokenizer == variant.tokenizer and options.eos:
        for split, published in zip(SPLITS, variant.counts, strict=True):
            if split in splits and (found := _size(splits[split])) != published:
                writer.count(
                    f"{split} tokens, against the published {published:,}: results are not comparable",
                    found,
                )
