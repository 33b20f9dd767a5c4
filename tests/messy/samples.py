"""One small valid input for each reader and packing. Each writes its files, and returns their module."""

import json
import tarfile
import zipfile

from datamodules import (
    CriteoDataModule,
    DialogDataModule,
    LanguageModelDataModule,
    MindDataModule,
    TableDataModule,
)
from tests.criteo import files as criteo
from tests.dialog import files as dialog
from tests.dialog.files import TRAIN, VAL, save
from tests.mind import files as mind
from tests.table_formats import CODECS, FORMATS, in_format

RECORDS = [{"text": f'café {n}, "so" it\nis', "label": "ab"[n % 2], "score": n / 4} for n in range(24)]


def files_under(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def records(folder, ending):
    path = folder / f"train{ending}"
    if ending == ".tsv":
        save(
            path,
            ["text\tlabel\tscore", *("{text!r}\t{label}\t{score}".format(**record) for record in RECORDS)],
        )
    elif ending == ".txt":
        save(path, (record["text"] for record in RECORDS))
    else:
        path.write_bytes(in_format(RECORDS, ending))
    return path


def table(ending):
    return lambda folder: TableDataModule(train=records(folder, ending), numeric=["score"])


def text(ending, **options):
    return lambda folder: LanguageModelDataModule(train=records(folder, ending), batch_size=2, **options)


def wiki(folder):
    pages = (f'<doc id="{n}" title="T">\nT\n\n{record["text"]}\n</doc>' for n, record in enumerate(RECORDS))
    save(folder / "AA" / "wiki_00", pages)
    return LanguageModelDataModule(variant="wiki", root=folder, batch_size=2)


def news(folder):
    return MindDataModule(**mind.write_generated(folder), **mind.EVERYTHING)


def clicks(folder):
    return CriteoDataModule(**criteo.write_generated(folder))


def clicks_in_a_tar(folder):
    clicks(folder)
    plain = files_under(folder)
    with tarfile.open(folder / "dac.tar.gz", "w:gz") as archive:
        for path in plain:
            archive.add(path, path.name, filter=lambda item: item.replace(mtime=0, deep=False))
            path.unlink()
    return CriteoDataModule(root=folder)


def click_binaries(folder):
    clicks(folder.with_name("raw")).export_split_binary(folder / "split")
    return CriteoDataModule(root=folder / "split")


def dialogues(folder):
    return DialogDataModule(**dialog.write_generated(folder))


def dialogues_in_zips(folder):
    dialogues(folder.with_name("raw"))
    for path in folder.with_name("raw").glob("*/dialogues_[tv]*"):
        with zipfile.ZipFile(folder / f"{path.parent.name}.zip", "a") as archive:
            archive.writestr(zipfile.ZipInfo(path.name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return DialogDataModule(root=folder)


def chats_with_edges(folder):
    graph = json.dumps({"edge_index": [[0, 1], [1, 0]], "edge_weight": [0.5, 2]})
    edges = {
        "train": save(folder / "e.jsonl", [graph] * len(TRAIN)),
        "val": save(folder / "v.jsonl", [graph] * len(VAL)),
    }
    return dialog.module(folder, write=dialog.write_chat, layout="graph", edge_files=edges)


PACKED = [*(f".csv{codec}" for codec in CODECS), ".parquet.gz"]
SAMPLES = {
    "mind": news,
    "criteo": clicks,
    "criteo.tar.gz": clicks_in_a_tar,
    "criteo.bin": click_binaries,
    **{f"table{ending}": table(ending) for ending in (".tsv", *FORMATS, *PACKED)},
    **{
        f"text{ending}": text(ending)
        for ending in (".txt", ".jsonl", ".json", ".parquet", ".arrow", ".jsonl.zst")
    },
    "characters": text(".txt", tokenizer="character"),
    "wiki": wiki,
    "dailydialog": dialogues,
    "dailydialog.zip": dialogues_in_zips,
    "parallel": lambda folder: dialog.module(folder, write=dialog.write_parallel),
    "chat": chats_with_edges,
}
CHECKSUMMED = {"criteo.tar.gz", "dailydialog.zip", "table.xlsx"}
CHECKSUMMED |= {f"table{ending}" for ending in PACKED if ending != ".csv.zst"}  # Arrow's zstd writes none
