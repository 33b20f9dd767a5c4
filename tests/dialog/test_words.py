import re

import nltk
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.dialog.vocabularies import nltk_words

PARTS = [
    *"xX.,:;?!\"'()[]<>$%*-`3",
    "...",
    "n't",
    "'s",
    "'ll",
    "can",
    "not",
    "gonna",
    "'tis",
    "Do",
    " ",
    " ",
    " ",
]


def ours(texts):
    distinct, rows = nltk_words().split(pa.array(texts, pa.string()))
    return [distinct.take(rows[row]).to_pylist() for row in range(len(rows))]


def by_sentences(text):
    """NLTK on each sentence, where a full stop before a space ends one."""
    sentences = re.findall(r""".*?[^.]\.[\])}>"']*(?= |$)|.+""", f" {text.lower()}")
    return [word for sentence in sentences for word in nltk.word_tokenize(f"{sentence} ", preserve_line=True)]


@given(st.lists(st.lists(st.sampled_from(PARTS), max_size=12).map("".join), max_size=6))
def test_words_are_nltks(texts):
    texts = [text for text in texts if not re.search(r"(?i)x\.x\.", text)]  # an abbreviation
    assert ours(texts) == [by_sentences(text) for text in texts]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Hi there. I don’t know.", "hi there . i do n't know ."),
        ('He said "stop." (Really.)', "he said `` stop . '' ( really . )"),
        ("Mr. Li (Dr. Li) is in the U.S. at 3.30 p.m.", "mr. li ( dr. li ) is in the u.s. at 3.30 p.m."),
        ("the first. So am I.\u00a0Yes", "the first . so am i . yes"),
        ("<eos> X", "< eos > x"),
    ],
)
def test_full_stops_and_abbreviations(text, words):
    assert ours([text]) == [words.split()]


def test_no_nltk_data_is_looked_up(monkeypatch):
    monkeypatch.setattr(nltk.data, "path", [])
    with pytest.raises(LookupError):
        nltk.word_tokenize("One. Two.")
    assert ours(["One. Two."]) == [["one", ".", "two", "."]]


def test_real_turns_differ_from_nltk_only_in_abbreviations(real):
    text = (real("dailydialog") / "test" / "dialogues_test.txt").read_text()
    turns = [turn.strip() for turn in text.split("__eou__") if turn.isascii()]
    differing = [turn for turn, words in zip(turns, ours(turns), strict=True) if words != by_sentences(turn)]
    assert len(turns) > 6000
    assert all(re.search(r"(?i)\b(mrs?|ms|dr|st|etc|ltd|inc|[a-z]\.[a-z])\.", turn) for turn in differing)
