"""Seeded damage to valid files. DATAMODULES_MUTATIONS sets how many each sample gets."""

import os
import random
import re
import shutil
from dataclasses import replace

import pytest
import torch
from lightning_utilities.core.apply_func import apply_to_collection

from datamodules import DataError
from tests.helpers import digest, ids_of
from tests.messy.samples import CHECKSUMMED, SAMPLES, files_under

MUTATIONS = int(os.environ.get("DATAMODULES_MUTATIONS", 40))
TOKENS = [
    b"\t",
    b"\n",
    b"\r",
    b'"',
    b",",
    b";",
    b" ",
    b"\0",
    b"\xff",
    b"-",
    b"-1",
    b"1e999",
    b"9" * 30,
    b"nan",
    b"null",
]
TOKENS += [
    b"[]",
    b"{}",
    b"true",
    b"\\ud800",
    b"__eou__",
    b"<user0>",
    b"</doc>",
    b"#TAB#",
    "\ufeff\u2028٣".encode(),
    b"",
]


def mutated(data, draw):
    place, lines = draw.randrange(len(data)), data.split(b"\n")
    line = draw.choice([0, draw.randrange(len(lines))])
    word = draw.choice(list(re.finditer(rb'"[^"]*"|[^\s,:"\[\]{}]+', data)))
    return draw.choice(
        [
            data[:place],
            data[place:],
            data[:place] + draw.choice(TOKENS) + data[place:],
            data[:place] + data[place + draw.randint(1, 30) :],
            data[:place] + bytes([data[place] ^ 1 << draw.randrange(8)]) + data[place + 1 :],
            *[data[: word.start()] + draw.choice(TOKENS) + data[word.end() :]] * 2,
            b"\n".join(lines[:line] + lines[line + 1 :]),
            b"\n".join(lines[: line + 1] + lines[line:]),
            b"\n".join([*lines[:line], draw.choice(TOKENS), *lines[line:]]),
            data.replace(draw.choice([b"\t", b"\n", b" ", b'"', b","]), draw.choice(TOKENS)),
            draw.choice(TOKENS),
        ]
    )


def everything(data):
    """Every batch, after checking what holds for any input."""
    batches = []
    for loader in (data.train_dataloader(), data.val_dataloader(), data.predict_dataloader()):
        batches.append(own := list(loader))
        assert sorted(ids_of(own)) == list(loader.dataset)
    finite = []
    apply_to_collection(batches, torch.Tensor, lambda tensor: finite.append(bool(tensor.isfinite().all())))
    assert all(finite)
    return digest(batches)


@pytest.mark.parametrize("name", SAMPLES)
def test_damage_gives_a_result_or_an_error_that_names_the_file(name, tmp_path):
    (folder := tmp_path / "files").mkdir()
    data = replace(SAMPLES[name](folder), cache_dir=tmp_path / "cache")
    clean, paths, refused = everything(data), files_under(folder), 0
    for seed in range(MUTATIONS):
        draw = random.Random(f"{name} {seed}")
        original = (path := draw.choice(paths)).read_bytes()
        path.write_bytes(mutated(original, draw))
        try:
            result = everything(replace(data))
            assert result == clean or name not in CHECKSUMMED
        except DataError as error:
            refused += 1
            assert str(folder) in str(error) and len(str(error)) < 2000, seed
        except Exception as error:
            error.add_note(f"with seed {seed}, in {path}")
            raise
        path.write_bytes(original)
        shutil.rmtree(data.cache / "stores", ignore_errors=True)
    assert refused
