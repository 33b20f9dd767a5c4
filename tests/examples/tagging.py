"""What the contract suite needs to know of the example corpus."""

from examples.new_corpus import FILES, write_fake


def write_generated(folder, held_out=0):
    folder.mkdir(parents=True, exist_ok=True)
    for seed, (split, name) in enumerate(FILES.items()):
        write_fake(folder / name, *((0, 50) if split == "train" else (seed + 3 * held_out, 11)))
    return {"root": folder}


def rows(batch):
    columns = zip(batch.example_id.tolist(), batch.words, batch.tags, batch.mask, strict=True)
    return [(number, words[mask].tolist(), tags[mask].tolist()) for number, words, tags, mask in columns]
