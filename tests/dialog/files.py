"""Dialogues as lists of turns, written in each format, and read back from batches."""

import json

from datamodules import DialogDataModule
from datamodules.dialog.synthetic import write_split

TRAIN = [
    ["hello there", "hi , how are you ?", "fine thanks", "good"],
    ["is it raining ?", "yes it is"],
    ["hello there", "hi , how are you ?", "not so well , i am afraid , since it is raining"],
]
VAL = [["are you well ?", "yes thanks", "splendid"]]


def save(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_daily(root, split, dialogues):
    lines = (" ".join(f"{turn} __eou__" for turn in turns) for turns in dialogues)
    return save(root / split / f"dialogues_{split}.txt", lines)


def write_parallel(root, split, dialogues):
    tagged = [[f"<user{n % 2}> {turn}" for n, turn in enumerate(turns)] for turns in dialogues]
    examples = [(turns[:n], turns[n]) for turns in tagged for n in range(1, len(turns))]
    save(root / f"tgt-{split}.txt", (reply for _, reply in examples))
    return save(root / f"src-{split}.txt", (" __eou__ ".join(context) for context, _ in examples))


def chat(*turns):
    roles = "user", "assistant"
    return {"messages": [{"role": roles[n % 2], "content": turn} for n, turn in enumerate(turns)]}


def save_records(path, records):
    return save(path, map(json.dumps, records))


def write_chat(root, split, dialogues):
    return save_records(root / f"{split}.jsonl", [chat(*turns) for turns in dialogues])


WRITERS = [write_daily, write_parallel, write_chat]


def module(root, train=TRAIN, val=VAL, write=write_daily, **options):
    write(root, "train", train)
    write(root, "validation", val)
    return DialogDataModule(root=root, **options)


def write_generated(folder, held_out=0):
    for split, dialogues, seed in (
        ("train", 14, 0),
        ("validation", 3, 1 + held_out),
        ("test", 2, 9 + held_out),
    ):
        write_split(folder, split, dialogues, 64, seed)
    return {"root": folder}


def rows(batch):
    """Each row without its padding, and with its edges numbered within the row."""
    found = []
    for row, number in enumerate(batch.example_id.tolist()):
        real, mask = (
            (batch.context_mask if batch.turn_mask is None else batch.turn_mask)[row],
            batch.context_mask[row],
        )
        own = [number, batch.context[row][mask], mask.sum(-1)[real] if mask.ndim > 1 else None]
        own += [
            batch.response[row][batch.response_mask[row]],
            batch.response_speaker[row],
            batch.speakers[row][real],
        ]
        if batch.acts is not None:
            own += [batch.acts[row][real], batch.response_act[row]]
        if batch.edge_index is not None:
            inside = batch.batch[batch.edge_index[0]] == row
            own += [batch.edge_index[:, inside].T - batch.ptr[row], batch.edge_weight[inside]]
        found.append([value.tolist() if hasattr(value, "tolist") else value for value in own])
    return found


def pairs(data, stage="train"):
    """The text of each example's context and response, in the order of their ids."""
    found = {
        number: (data.decode(batch.context[row], "context"), data.decode(batch.response[row]))
        for batch in getattr(data, f"{stage}_dataloader")()
        for row, number in enumerate(batch.example_id.tolist())
    }
    return [found[number] for number in range(len(found))]


def plain_pairs(dialogues):
    return [(" __eou__ ".join(turns[:n]), turns[n]) for turns in dialogues for n in range(1, len(turns))]
