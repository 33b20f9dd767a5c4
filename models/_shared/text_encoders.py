"""Encoders from tokens [rows, length] and their mask to vectors [rows, width]."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.core.errors import DataError, bad_line
from datamodules.core.sources.files import RawFile, read_blocks
from datamodules.core.text.huggingface import load_pretrained
from datamodules.core.text.tokenizers import WORD
from models._shared.attention import AdditiveAttention, AttentiveEncoder, LengthGroups


class WordEncoder(nn.Module):
    """Embeddings and self-attention, trained from scratch."""

    def __init__(
        self, vocabulary: int, embedding: int, heads: int, head_width: int, query: int, dropout: float
    ) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(vocabulary, embedding) * 0.1)
        self.encoder = AttentiveEncoder(embedding, heads, head_width, query, dropout)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.encoder(self.embedding, tokens, mask)


def load_encoder(name: str, tokenizer: str) -> Any:
    """A Hugging Face encoder, ready to train, after checking that it reads the ids of `tokenizer`."""
    if tokenizer != name and (
        tokenizer == WORD
        or load_pretrained("AutoTokenizer", tokenizer).get_vocab()
        != load_pretrained("AutoTokenizer", name).get_vocab()
    ):
        raise DataError(
            f"The encoder {name} cannot read the ids of {tokenizer!r}. Pass --data.tokenizer {name}"
        )
    model = load_pretrained("AutoModel", name)
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    if pooler := getattr(model, "pooler", None):
        pooler.requires_grad_(False)  # we do not use it, and DDP waits for every gradient
    return model.float().train()


class PretrainedEncoder(nn.Module):
    """A Hugging Face encoder, pooled by additive attention."""

    def __init__(self, name: str, tokenizer: str, width: int, query: int) -> None:
        super().__init__()
        self.model = load_encoder(name, tokenizer)
        self.additive = AdditiveAttention(self.model.config.hidden_size, query)
        self.project = nn.Linear(self.model.config.hidden_size, width)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        if not len(tokens):
            return self.project.weight.new_zeros(0, self.project.out_features)
        groups = LengthGroups.of(mask)
        return groups.restore(list(map(self._encode, groups.cut(tokens), groups.masks)))

    def _encode(self, tokens: Tensor, mask: Tensor) -> Tensor:
        states = self.model(input_ids=tokens, attention_mask=mask.long()).last_hidden_state
        return self.project(self.additive(states, mask))


def read_glove(path: str | Path, words: Sequence[str], width: int) -> dict[int, list[float]]:
    """The vector of each of `words` that a GloVe-format file has, by the word's id.

    A word takes its own spelling's vector, or else that of the first spelling in another letter case.
    """
    ids = {word: number for number, word in enumerate(words)}
    file, vectors, checked = RawFile(Path(path).expanduser()), {}, False
    for block in read_blocks(file):
        for number, line in enumerate(block.decode().split("\n"), block.first_line):
            word, _, rest = line.strip(" \t").replace("\t", " ", 1).partition(" ")
            found = ids.get(word, ids.get(word.lower()))
            wanted = found is not None and (word in ids or found not in vectors)
            if (
                not rest
                or (checked and not wanted)
                or (word.isdigit() and rest.strip().isdigit() and not checked)
            ):
                continue  # a blank line, another word, or word2vec's header
            values = rest.split()
            if checked and len(values) > width:
                continue  # a phrase with spaces in it, as glove.840B has
            if len(values) != width:
                raise bad_line(
                    file, number, f"the vector has {len(values)} values, and embedding is {width}."
                )
            checked = True
            try:
                vector = [float(value) for value in values]
            except ValueError:
                raise bad_line(file, number, "the vector holds something that is not a number.") from None
            if found is not None:
                vectors[found] = vector
    if not vectors:
        raise DataError(f"{file} has no vector for any word of the vocabulary.")
    return vectors
