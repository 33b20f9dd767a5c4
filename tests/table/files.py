"""Tables for tests."""

import csv
import io

from datamodules.table.synthetic import write_table


def write_generated(folder, held_out=0):
    if not folder.exists():
        folder.mkdir(parents=True)
        write_table(folder / "train.csv", 61, words=40)
        write_table(folder / "val.csv", 23, words=40 + 400 * held_out, seed=1)
    return {"train": folder / "train.csv", "val": folder / "val.csv"}


def rows(batch):
    mask = batch.inputs["attention_mask"]
    return [
        (
            int(number),
            [column[row][mask[row]].tolist() for column in batch.inputs.values()],
            None if batch.labels is None else batch.labels[row].item(),
        )
        for row, number in enumerate(batch.example_id)
    ]


def spelt(table, separator=",", **options):
    csv.writer(text := io.StringIO(), delimiter=separator, **options).writerows(table)
    return text.getvalue()


def examples(data, stage="train"):
    """Each row's words and label, in file order."""
    vocabulary, classes = data.vocabulary(), data.sizes["classes"]
    found = sorted(row for batch in getattr(data, f"{stage}_dataloader")() for row in rows(batch))
    return [
        (" ".join(vocabulary[token] for token in inputs[0]), classes[label] if classes else label)
        for _, inputs, label in found
    ]
