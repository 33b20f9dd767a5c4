import random

import pyarrow as pa
import pytest

from datamodules import DataError
from datamodules.core.text.huggingface import HuggingFaceTokenizer, load_pretrained
from datamodules.core.text.splitters import WordTokenizer


def encode(tokenizer, texts, vocabulary=None):
    rows = tokenizer.encode(tokenizer.split(pa.array(texts, pa.string())), vocabulary)
    return [rows[row].tolist() for row in range(len(rows))]


def fitted(*blocks, min_count=1):
    words = WordTokenizer()
    return words.fit((words.split(pa.array(block)).counts() for block in blocks), min_count)


def from_folder(folder, add_special_tokens=True):
    return HuggingFaceTokenizer(load_pretrained("AutoTokenizer", str(folder)), add_special_tokens)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Trump's  U.S.-aid, $5", "trump ' s u . s . - aid , $ 5"),
        (" CAFÉ cafe\u0301\u00a0ＡＢ ", "café café ab"),
        ("我爱Python和ラーメン。", "我 爱 python 和 ラ ー メ ン 。"),
        ("नमस्ते Привет", "नमस्ते привет"),
        ("“It’s”", '" it \' s "'),
        ("<pad> <unk>", "< pad > < unk >"),
        ("  ", ""),
    ],
)
def test_words_in_any_script(text, words):
    vocabulary = fitted([text])
    (ids,) = encode(WordTokenizer(), [text], vocabulary)
    assert [vocabulary.symbols[number].as_py() for number in ids] == words.split()


def test_ids_go_by_count_then_text_whatever_the_blocks():
    for blocks in ([["c b a b", "c d b"]], [["c d b"], ["c b a b"]]):
        assert fitted(*blocks).symbols.to_pylist() == ["<pad>", "<unk>", "b", "c", "a", "d"]
    vocabulary = fitted(["c b a b c"], min_count=2)
    assert encode(WordTokenizer(), ["a b", "", "new c"], vocabulary) == [[1, 2], [], [1, 3]]


def test_ids_past_65535_do_not_wrap():
    vocabulary = fitted([f"w{number:05}" for number in range(70_000)])
    assert encode(WordTokenizer(), ["w69999"], vocabulary) == [[70_001]]


def test_a_hugging_face_tokenizer_gives_subwords_and_special_tokens(bert):
    assert encode(from_folder(bert), ["Golf winners", "zzz"]) == [[2, 5, 6, 7, 3], [2, 1, 3]]


def awkward_texts():
    parts = [
        "golf",
        "winner",
        "s",
        "Rain",
        "more news",
        "[SEP]",
        "[MASK]",
        "x" * 101,
        "é",
        "\u0301",
        "价",
        "'",
    ]
    parts += [" ", " ", "  ", *"\t\n\r\v\f\0\x85\u00a0\u200b\u3000\ufffd"]
    draw = random.Random(0)
    return ["", " ", *("".join(draw.choices(parts, k=draw.randrange(12))) for _ in range(5000))]


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize(
    ("added", "wordwise"), [([], True), (["fw"], True), (["more news"], False), (["s价"], False)]
)
def test_tokenising_each_word_once_gives_the_ids_of_transformers(bert, tmp_path, special, added, wordwise):
    theirs = load_pretrained("AutoTokenizer", bert)
    theirs.add_tokens(added)
    theirs.save_pretrained(tmp_path)
    ours, texts = from_folder(tmp_path, special), awkward_texts()
    assert (ours.wordwise is not None) == wordwise
    for some in (texts, [""], ["\u200b"]):
        assert encode(ours, some) == theirs(some, add_special_tokens=special)["input_ids"]
    assert encode(ours, []) == []


@pytest.mark.parametrize("side", ["left", "right"])
def test_single_texts_are_cut_as_by_transformers(bert, side):
    ours, texts = from_folder(bert), awkward_texts()
    ours.pretrained.truncation_side = side
    expected = ours.pretrained(texts, truncation=True, max_length=5)["input_ids"]
    ((rows, types, cut),) = ours.truncated([pa.array(texts)], [], ours.fixed_vocabulary, 5)
    assert [rows[row].tolist() for row in range(len(rows))] == expected
    assert types is None
    assert cut == sum(len(row) > 5 for row in ours.pretrained(texts)["input_ids"]) > 0


def test_a_folder_without_a_tokenizer_is_a_clear_error(tmp_path):
    with pytest.raises(DataError, match="cannot load"):
        from_folder(tmp_path)
