"""What the contract suite needs to know of the example corpus."""

from examples.new_corpus import FILES, write_fake


def write_generated(folder, held_out=0):
    if folder.exists():
        return {"root": folder}
    folder.mkdir(parents=True)
    write_fake(folder)
    for name in FILES[1:]:
        sentences = (folder / name).read_text().split("\n\n")
        (folder / name).write_text("\n\n".join(sentences[held_out : held_out + 11]))
    return {"root": folder}


def rows(batch):
    columns = zip(batch.example_id.tolist(), batch.words, batch.tags, batch.mask, strict=True)
    return [(number, words[mask].tolist(), tags[mask].tolist()) for number, words, tags, mask in columns]
