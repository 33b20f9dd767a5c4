import gzip
import hashlib
import json
import random
import tarfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from datamodules import DataError
from datamodules import LanguageModelDataModule as Text
from datamodules.core.formats import lines
from datamodules.core.sources.download import Download
from datamodules.core.text.huggingface import HuggingFaceTokenizer, load_pretrained
from datamodules.lm import parts, reader, variants, wikitext
from tests.helpers import run_python
from tests.lm.files import LINES, pack, plain_words, symbols, write, write_layout
from tests.server import serve

GPT2 = "openai-community/gpt2"
PROSE = (
    "It's  a\ttest,\n\n\n of  don't-cut  points.\r\n价格是 12,345。\n第二行\u00a0\n x <|endoftext|>😀  \n"
    * 30
)


@pytest.fixture(params=[97, 1 << 19], ids=["many blocks", "one block"])
def blocks(request, monkeypatch, tmp_path):
    monkeypatch.setattr(reader, "BLOCK_BYTES", request.param)
    monkeypatch.setattr(parts, "PART_BYTES", 3 * request.param)
    monkeypatch.setenv("DATAMODULES_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def gpt2():
    try:
        return load_pretrained("AutoTokenizer", GPT2)
    except DataError:
        pytest.skip("GPT-2's tokeniser cannot be fetched")


def own(content, name="train.txt", **options):
    return Text(train=write(name, content), **({"val": write("valid.txt", "of the")} | options))


def documents(data):
    ends = [0, *data.store("train").array("ends").tolist()]
    return [data.decode(data.tokens()[start:stop]) for start, stop in pairwise(ends)]


def parquet(texts):
    pq.write_table(pa.table({"id": range(len(texts)), "text": texts}), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("variant", "folder", "counts", "words"),
    [
        ("ptb", "ptb", [929_589, 73_760, 82_430], 10_000),
        ("wikitext2", "wikitext-2", [2_088_628, 217_646, 245_569], 33_278),
    ],
)
def test_real_corpora_have_their_published_counts(real, variant, folder, counts, words):
    data = Text(variant=variant, root=real(folder))
    assert [len(data.tokens(split)) for split in ("train", "val", "test")] == counts
    assert (data.sizes["vocabulary"], data.report) == (words, {})


def test_real_raw_wikitext_has_gpt2s_known_counts_and_ids(real, gpt2):
    test, valid = (real("wikitext-2-raw") / f"wiki.{split}.raw" for split in ("test", "valid"))
    data = Text(train=test, val=valid, tokenizer=GPT2)
    assert (len(data.tokens()), len(data.tokens("val"))) == (286_221, 249_887)
    assert data.tokens().tolist() == gpt2(test.read_bytes().decode())["input_ids"]


def test_real_heads_of_the_other_corpora(real):
    enwik8, text8 = (
        Text(variant="enwik8", root=real("enwik8-head")),
        Text(variant="text8", root=real("text8-head")),
    )
    assert (
        b"".join(enwik8.tokens(s).tobytes() for s in variants.SPLITS)
        == (real("enwik8-head") / "enwik8").read_bytes()
    )
    assert sorted(text8.vocabulary()) == list(" abcdefghijklmnopqrstuvwxyz")
    wiki = Text(variant="wiki", root=real("wiki"), val=write("valid.txt", "the").absolute())
    pages = sum(path.read_text().count("</doc>") for path in real("wiki").glob("*/*"))
    assert len(wiki.store("train").array("ends")) == pages
    assert symbols(Text(variant="lm1b", root=real("lm1b-head")))[0] == "<S>"


@pytest.mark.parametrize(
    "text", [LINES, LINES.replace("\n", " ") + "end", PROSE], ids=["lines", "one line", "prose"]
)
def test_words_equal_a_plain_split_however_the_work_is_cut(blocks, text):
    assert symbols(own(text)) == plain_words(text)
    assert symbols(own(text, eos=False, lowercase=True)) == plain_words(text.lower(), end=())


@pytest.mark.parametrize(
    "saved", ["\ufeff" + LINES.replace("\n", "\r\n"), LINES[:-1], LINES.replace("\n", "\r")]
)
def test_line_ends_and_a_byte_order_mark_change_no_id(saved):
    assert own(saved, "saved.txt").tokens().tolist() == own(LINES).tokens().tolist()


def test_the_vocabulary_goes_by_count_and_its_limits_are_reported():
    data = own("b a c b\nc b <unk> d\n", val=write("v.txt", "a new <unk>"))
    assert data.vocabulary() == ["<eos>", "<unk>", "b", "c", "a", "d"]
    assert (data.tokens("val").tolist(), data.report) == (
        [4, 1, 1, 0],
        {"val tokens outside the vocabulary": 1},
    )
    for limited in (replace(data, min_count=2), replace(data, max_vocabulary=4)):
        assert limited.decode(limited.tokens()) == "b <unk> c b\nc b <unk> <unk>\n"
        assert limited.report["train tokens outside the vocabulary"] == 2
    given = replace(data, vocabulary_file=write("words", "d 9\n<unk> 3\n\nzebra\n"))
    assert (given.vocabulary(), given.tokens()[-3:].tolist()) == (["d", "<unk>", "zebra", "<eos>"], [1, 0, 3])


@pytest.mark.parametrize(("words", "dtype"), [(254, "uint8"), (255, "uint16"), (65_535, "uint32")])
def test_ids_take_the_smallest_dtype_and_never_wrap(words, dtype):
    data = own(text := " ".join(f"w{number}" for number in range(words)))
    assert (data.tokens().dtype, symbols(data)) == (dtype, plain_words(text))


def test_added_tokens_past_65535_do_not_wrap(bert, tmp_path):
    tokenizer = load_pretrained("AutoTokenizer", bert)
    vocabulary = tokenizer.get_vocab() | {f"w{n}": n for n in range(len(tokenizer), 65_536)}
    (tokenizer := type(tokenizer)(vocab=vocabulary)).add_tokens(["<new>"])
    tokenizer.save_pretrained(tmp_path / "large")
    assert own("golf <new>", tokenizer=str(tmp_path / "large")).tokens().tolist() == [5, 65_536]


@pytest.mark.parametrize("tokenizer", ["byte", "character"])
def test_bytes_and_characters_keep_the_text_as_it_is(blocks, tokenizer):
    data = own(PROSE, tokenizer=tokenizer)
    assert data.decode(data.tokens()) == PROSE
    assert (len(data.tokens()), data.tokens().dtype) == (
        len(PROSE.encode() if tokenizer == "byte" else PROSE),
        "uint8",
    )
    assert documents(own("é\r\n\nb", tokenizer=tokenizer, document="line")) == ["é\n", "\n", "b\n"]


def test_gpt2_gives_exactly_the_ids_of_transformers_however_the_work_is_cut(blocks, gpt2):
    text = PROSE + "".join(
        random.Random(0).choices([*"ab'st 1.\n\r\t\u00a0\u3000é价😀", "  ", " the"], k=5000)
    )
    data = own(text, tokenizer=GPT2)
    assert data.tokens().tolist() == gpt2(text)["input_ids"]
    assert data.decode(data.tokens()) == text


def test_the_fast_back_end_agrees_on_all_kinds_of_characters_and_on_long_runs(gpt2):
    ours = HuggingFaceTokenizer(gpt2)
    assert ours.tiktoken
    points = [*range(0x3100), *range(0x3100, 0xD800, 37), *range(0xE000, 0x32000, 23)]
    texts = [
        "".join(f"a{chr(point)}'s {chr(point)}1{chr(point)} " for point in points),
        "a" + " " * 1_100_000 + "b",
    ]
    for text in texts:
        assert list(ours.ids([text])[0]) == gpt2(text)["input_ids"]


def test_another_hugging_face_tokenizer_and_its_separator(blocks, bert):
    text = "Golf winners, more rain.\n" * 40
    ids = load_pretrained("AutoTokenizer", bert)(text, add_special_tokens=False)["input_ids"]
    data = Text(train=[write("a.txt", text), write("b.txt", text)], val=write("v.txt", "the"), tokenizer=bert)
    assert data.tokens().tolist() == [*ids, 3, *ids]


RECORDS = ["one two\nthree", "", "four\n"]
FORMATS = {
    "a.jsonl": "".join(json.dumps({"text": text, "id": 1}) + "\r\n\n" for text in RECORDS),
    "a.jsonl.gz": gzip.compress("\n".join(json.dumps({"text": text}) for text in RECORDS).encode()),
    "a.parquet": parquet(RECORDS),
}


@pytest.mark.parametrize("name", FORMATS)
def test_records_are_documents_with_a_separator_after_each(blocks, name):
    assert documents(own(FORMATS[name], name)) == ["one two\nthree\n", "\n", "four\n"]
    assert documents(own(FORMATS[name], name, tokenizer="byte")) == [f"{text}\n" for text in RECORDS]
    assert documents(own(FORMATS[name], name, document="line")) == ["one two\n", "three\n", "\n", "four\n"]


def test_files_go_in_natural_order_and_held_out_ones_leave_training(blocks):
    for name in ("10", "2", "sub/1", "valid"):
        write(f"corpus/{name}.txt", f"in {name}")
    write("corpus/.hidden/x.txt", "no")
    write("corpus/3.txt.gz", gzip.compress(b"in\n3"))
    Path("link.txt").symlink_to("corpus/10.txt")
    data = Text(
        train=["corpus", "corpus/*.txt"],
        val="corpus/valid.txt",
        extra_val={"ten": "link.txt"},
        document="whole",
    )
    assert documents(data) == ["in 2\n", "in\n3\n", "in sub/1\n"]
    assert data.report["held-out files left out of training"] == 2
    assert [len(loader) for loader in data.val_dataloader()] == [1, 1]


def test_a_folders_held_out_files_stay_out_of_training_when_others_are_named():
    for name in ("a", "valid", "test", "other"):
        write(f"corpus/{name}.txt", name)
    assert documents(Text(root="corpus", val="other.txt")) == ["a\n"]


def test_without_held_out_files_the_end_is_held_out_at_a_documents_end(blocks):
    text = "".join(f"w{n} a b\n" for n in range(203))
    data = Text(train=write("input.txt", text))
    assert "".join(data.decode(data.tokens(split)) for split in variants.SPLITS).count("\n") == 203
    assert [len(data.tokens(split)) for split in variants.SPLITS] == [732, 40, 40]
    assert set(data.vocabulary()) == {"<eos>", "<unk>", "a", "b", *(f"w{n}" for n in range(183))}


def test_enwik8_is_cut_90_5_5_with_every_byte_kept(blocks, tmp_path):
    content = random.Random(0).randbytes(2000)
    data = Text(variant="enwik8", root=pack(tmp_path / "raw/enwik8.zip", {"enwik8": content}))
    assert [data.tokens(s).tobytes() for s in variants.SPLITS] == [
        content[:1800],
        content[1800:1900],
        content[1900:],
    ]


def test_a_copy_with_other_counts_is_reported(tmp_path, messages):
    Text(variant="ptb", root=write_layout("ptb", tmp_path / "raw")).prepare_data()
    assert any("929,589: results are not comparable" in message for message in messages)


def test_lm1b_wraps_sentences_and_keeps_its_held_out_text_apart(blocks, tmp_path):
    data = Text(variant="lm1b", root=write_layout("lm1b", tmp_path / "raw"))
    assert symbols(data) == plain_words(LINES * 2, ["</S>"], ["<S>"])
    assert [data.decode(data.tokens(split))[:7] for split in ("test", "val")] == ["line 0\n", "line 1\n"]
    write(tmp_path / "raw/1b_word_vocab.txt", "<S> 5\n</S> 5\nthe 4\n<UNK> 1\n")
    assert replace(data).vocabulary() == ["<S>", "</S>", "the", "<UNK>"]


def test_lm1b_downloads_its_list_of_words_unless_options_ask_for_a_learnt_one(monkeypatch, tmp_path):
    tar = f"{variants.LM1B}.tar.gz"
    published = {
        tar: (write_layout("lm1b", tmp_path / "raw") / tar).read_bytes(),
        "1b_word_vocab.txt": b"<S> 5\n</S> 5\nthe 4\n<UNK> 1\n",
    }
    lm1b = variants.VARIANTS["lm1b"]
    with serve(published) as server:
        downloads = [
            replace(file, urls=(f"{server.url}/good/{file.name}",), checksum=None) for file in lm1b.downloads
        ]
        monkeypatch.setitem(variants.VARIANTS, "lm1b", replace(lm1b, downloads=downloads))
        learnt = Text(variant="lm1b", cache_dir=tmp_path, min_count=1)
        assert symbols(learnt) == plain_words(LINES * 2, ["</S>"], ["<S>"])
        assert not (tmp_path / "downloads/lm1b/1b_word_vocab.txt").exists()
        assert Text(variant="lm1b", cache_dir=tmp_path).vocabulary() == ["<S>", "</S>", "the", "<UNK>"]
    assert {name: (tmp_path / "downloads/lm1b" / name).read_bytes() for name in published} == published


def test_tar_members_cannot_land_outside(tmp_path):
    (root := tmp_path / "raw").mkdir()
    with tarfile.open(root / f"{variants.LM1B}.tar.gz", "w:gz") as archive:
        archive.add(write("x", "x"), "../../../../escaped")
    with pytest.raises(DataError, match="outside the destination"):
        Text(variant="lm1b", root=root, cache_dir=tmp_path / "cache").prepare_data()
    assert not list(tmp_path.rglob("escaped"))


def test_the_three_forms_of_wikiextractor_output(blocks):
    write("w/AA/wiki_00", '<doc id="1" title="A">\nA\n\nOne <b> two.\n\n</doc>\n<doc id="2">\nB\n</doc>')
    write("w/AB/wiki_00", json.dumps({"id": "3", "text": "C\nThree"}))
    write("w/flat.txt", "D\n")
    write("w/valid.txt", "A")
    assert documents(Text(variant="wiki", root="w")) == ["A\n\nOne <b> two.\n", "B\n", "C\nThree\n", "D\n"]


@pytest.mark.parametrize("honest", [True, False])
def test_wikitext_falls_back_to_parquet_and_restores_its_blank_lines(monkeypatch, tmp_path, honest):
    rows = ["" if line == " \n" else line for line in LINES.splitlines(keepends=True)]
    shards = {
        f"wikitext-2-v1/{s}-00000-of-00001.parquet": parquet(rows[not honest :])
        for s in ("train", "validation", "test")
    }
    with serve(shards) as server:
        source = Download("wikitext-2-v1.zip", (f"{server.url}/403/zip",))
        monkeypatch.setitem(
            variants.VARIANTS, "wikitext2", replace(variants.VARIANTS["wikitext2"], downloads=(source,))
        )
        monkeypatch.setattr(wikitext, "HUB", f"{server.url}/good")
        sha1 = hashlib.sha1(LINES.encode()).hexdigest()
        monkeypatch.setitem(
            wikitext.TEXT_SHA1, "wikitext-2-v1", dict.fromkeys(["train", "validation", "test"], sha1)
        )
        data = Text(variant="wikitext2", cache_dir=tmp_path)
        if honest:
            assert symbols(data, "test") == plain_words(LINES)
        else:
            with pytest.raises(DataError, match=r"(?s)HTTP 403.*not the published text"):
                data.prepare_data()
            assert not list(tmp_path.rglob("*.parquet"))


def test_dask_writes_the_same_bytes(bert):
    for number in range(5):
        write(f"corpus/{number}.txt", LINES[number:])
    run_python(Path(__file__).with_name("on_dask.py"), bert)
    local, dask = (
        {p.parts[2:]: p.read_bytes() for p in Path(name).glob("stores/*/*")} for name in ("local", "dask")
    )
    assert len({store for store, _ in local}) == 8  # for each tokeniser, the fitted state and three splits
    assert local == dask


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", LINES.encode() + b"caf\xe9\n", r"a.txt, line 121: the text is not UTF-8"),
        ("a.txt", "text".encode("utf-16-le"), "not UTF-8"),
        ("a.txt", " \n\n", r"The train split is empty: .*a.txt"),
        ("a.txt", "", r"The train split is empty"),
        ("a.txt", "a\n" + "x" * 3_000_000, r"line 2: the text has no space"),
        ("a.txt.gz", gzip.compress(LINES.encode())[:-9], "cut short"),
        ("a.txt.bz2", b"BZh9", "cut short"),
        ("a.tar", b"text", "Unpack it"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b\n', "a.jsonl, line 2: this is not one JSON record"),
        ("a.jsonl", '{"body": "a"}\n', "line 1: .*no text under 'text'.*'body'"),
        ("a.jsonl", '{"text": "\\ud800"}\n', "line 1"),
        ("a.parquet", parquet(["a", None]), "row 2: 'text' is null"),
        ("a.parquet", parquet([1]), "no text column"),
        (
            "wiki_00",
            '<doc id="1">\nA\n</doc>\n<doc id="2">\nB\n<doc id="3">\nC\n</doc>\n',
            "line 4: .*not enclosed",
        ),
    ],
    ids=range(14),
)
def test_bad_input_is_named(blocks, monkeypatch, name, content, message):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 5000)
    with pytest.raises(DataError, match=message):
        own(content, name, variant="wiki" if "wiki" in name else "text").prepare_data()
    assert not list(Path("cache").glob("stores/*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": "none/*.txt"}, r"No file matches .*none/\*.txt"),
        ({"train": "a.txt", "val": "a.txt"}, "leaves no file to train on"),
        ({"train": "a.txt"}, "too few to hold some out"),
        ({"variant": "ptb", "root": "."}, "has no train file of ptb"),
        ({}, "Pass root or train"),
        ({"layout": "shufled"}, "Did you mean 'shuffled'"),
        ({"tokenizer": "byte", "lowercase": True}, "for the word tokeniser"),
        ({"layout": "shuffled", "offset": 3}, "contiguous"),
    ],
)
def test_bad_options(options, message):
    write("a.txt", "few words")
    with pytest.raises(DataError, match=message):
        Text(**options).prepare_data()
