import gzip
import hashlib
import io
import json
import re
import zipfile
from dataclasses import replace

import pytest

from datamodules import DataError, DialogDataModule
from datamodules.dialog import lines, variants
from tests.dialog.files import (
    TRAIN,
    VAL,
    WRITERS,
    module,
    pairs,
    plain_pairs,
    rows,
    save,
    write_chat,
    write_daily,
    write_generated,
    write_parallel,
)
from tests.helpers import digest
from tests.server import serve


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def zips(tmp_path):
    """The generated corpus, and the same as the published files."""
    root = write_generated(tmp_path / "plain")["root"]
    splits = {
        f"{folder.name}.zip": zipped({f"{folder.name}/{p.name}": p.read_bytes() for p in folder.iterdir()})
        for folder in root.iterdir()
    }
    inside = {f"ijcnlp_dailydialog/{name}": content for name, content in splits.items()}
    archive = zipped(inside | {"ijcnlp_dailydialog/dialogues_text.txt": "all __eou__ splits __eou__"})
    return DialogDataModule(root=root), splits | {"ijcnlp_dailydialog.zip": archive}


def everything(data):
    data = replace(data)
    return digest([list(data.train_dataloader()), list(data.val_dataloader()), list(data.test_dataloader())])


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_gives_the_same_examples_and_stores_each_turn_once(write, tmp_path):
    data = module(tmp_path, write=write)
    assert pairs(data) == plain_pairs(TRAIN)
    assert len(data.store("train").ragged("tokens")) == 1 + sum(map(len, TRAIN))
    assert pairs(data, "val") == [
        ("are you well ?", "yes thanks"),
        ("are you well ? __eou__ yes thanks", "<unk>"),
    ]
    assert data.report == {"val tokens outside the vocabulary": 1}


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    "change",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b" \n\n"),
        lambda data: data.rstrip().replace(b" __eou__ ", b"__eou__\t"),
        lambda data: data.replace(b"hello", b"HELLO").replace(b"user", b"User"),
    ],
)
def test_files_as_people_save_them(write, change, tmp_path):
    path = write(tmp_path, "train", TRAIN)
    path.write_bytes(change(path.read_bytes()))
    assert pairs(DialogDataModule(train=path, val=write(tmp_path, "val", VAL))) == plain_pairs(TRAIN)


@pytest.mark.parametrize("names", [["train.zip", "validation.zip", "test.zip"], ["ijcnlp_dailydialog.zip"]])
def test_zips_are_read_in_place(zips, names, tmp_path):
    plain, files = zips
    (root := tmp_path / "packed").mkdir()
    for name in names:
        (root / name).write_bytes(files[name])
    assert everything(DialogDataModule(root=root)) == everything(plain)
    assert sorted(path.name for path in root.iterdir()) == sorted(names)
    if len(names) == 1:
        assert everything(DialogDataModule(root=root / names[0])) == everything(plain)


@pytest.mark.parametrize("first", ["ok", "404"])
def test_downloading_falls_back_on_the_archive(zips, first, tmp_path, monkeypatch):
    def local(source, behaviour):
        checksum = f"sha256:{hashlib.sha256(files[source.name]).hexdigest()}"
        return replace(source, urls=(f"{server.url}/{behaviour}/{source.name}",), checksum=checksum)

    plain, files = zips
    with serve(files) as server:
        published = variants.VARIANTS["dailydialog"]
        downloads = [local(source, first) for source in published.downloads]
        monkeypatch.setitem(variants.VARIANTS, "dailydialog", replace(published, downloads=downloads))
        monkeypatch.setattr(variants, "ARCHIVE", local(variants.ARCHIVE, "ok"))
        data = DialogDataModule(cache_dir=tmp_path / "cache")
        assert everything(data) == everything(plain)
        assert everything(replace(data, min_count=2)) == everything(replace(plain, min_count=2))
    assert len(server.requests) == (3 if first == "ok" else 2)
    folder = tmp_path / "cache" / "downloads" / "dailydialog"
    kept = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.zip"))
    from_hub = ["splits/test.zip", "splits/train.zip", "splits/validation.zip"]
    assert kept == (from_hub if first == "ok" else ["archive/ijcnlp_dailydialog.zip"])


def test_named_files_may_be_gzipped_mixed_and_in_a_folder(tmp_path):
    write_parallel(tmp_path / "all", "a", TRAIN[:1])
    path = write_chat(tmp_path / "all", "z", TRAIN[1:])
    path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    data = DialogDataModule(train="all", val=write_daily(tmp_path, "val", VAL))
    assert pairs(data) == plain_pairs(TRAIN)


def test_shuffled_parallel_files_keep_their_order_and_still_join_up(tmp_path):
    data = module(tmp_path, write=write_parallel)
    order = [4, 2, 0, 5, 3, 1]
    for path in tmp_path.glob("*-train.txt"):
        own = path.read_text().splitlines()
        save(path, [own[line] for line in order])
    assert pairs(data) == [plain_pairs(TRAIN)[line] for line in order]
    assert len(data.store("train").ragged("tokens")) == 1 + sum(map(len, TRAIN))


def test_a_short_dialogue_does_not_take_over_a_longer_one_that_starts_alike(tmp_path):
    dialogues = [TRAIN[0][:2], TRAIN[1], TRAIN[0]]
    data = module(tmp_path, dialogues, dialogues[:1], write_parallel)
    assert pairs(data) == plain_pairs([TRAIN[1]]) + plain_pairs([TRAIN[0]])[1:]
    assert len(data.store("train").ragged("tokens")) == 1 + len(TRAIN[1]) + len(TRAIN[0])
    assert pairs(replace(data, keep_overlap=True)) == plain_pairs(dialogues)


def test_a_parallel_line_that_continues_none_is_one_example_with_its_own_speakers(tmp_path):
    save(tmp_path / "src-train.txt", ["<user1> a __eou__ <user1> b __eou__ <user10> c __eou__"])
    save(tmp_path / "tgt-train.txt", ["<user2> d __eou__"])
    data = DialogDataModule(train="src-train.txt", val=write_parallel(tmp_path, "dev", VAL))
    (batch,) = data.train_dataloader()
    assert data.vocabulary("speakers") == ["user1", "user2", "user10", "<unk>"]
    assert (batch.speakers.tolist(), batch.response_speaker.tolist()) == ([[0, 0, 2]], [1])
    assert data.report["val turns by speakers unseen in training"] == 2


def test_chat_prompts_tools_and_parts(tmp_path):
    parts = [{"type": "text", "text": "what is"}, {"type": "image_url"}, {"type": "text", "text": "this"}]
    messages = [
        {"role": "Ｓystem:", "content": "be kind"},
        {"role": "user", "content": parts},
        {"role": "assistant", "content": None, "tool_calls": [{}]},
        {"role": "tool", "content": "cat"},
        {"role": "Assistant", "content": "a cat"},
        {"role": "user", "content": "thanks"},
    ]
    records = [{"messages": messages}, {"messages": messages[:2]}, {"messages": []}]
    data = DialogDataModule(
        train=save(tmp_path / "a.jsonl", map(json.dumps, records)), val=write_chat(tmp_path, "val", VAL)
    )
    assert [response for _, response in pairs(data)] == ["a cat", "thanks"]
    assert pairs(replace(data, reply_speakers=["assistant"])) == [
        ("be kind __eou__ what is this __eou__ cat", "a cat")
    ]
    assert data.vocabulary("speakers") == ["user", "assistant", "system", "tool", "<unk>"]
    assert data.report["train dialogues with no reply, left out"] == 2
    assert data.report["train message parts that are not text, left out"] == 2


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("tgt", lambda own: own[:-1], r"src-train.txt, line 6: .* 6 lines, and .*tgt-train.txt has 5"),
        ("src", lambda own: own[:4], r"tgt-train.txt, line 5: .* 6 lines, and .*src-train.txt has 4"),
        ("tgt", lambda own: [own[0], "", *own[2:]], r"src-train.txt, line 2: .*tgt-train.txt is blank"),
        ("src", lambda own: [own[0], "", *own[2:]], r"tgt-train.txt, line 2: .*src-train.txt is blank"),
        (
            "src",
            lambda own: [*own[:2], own[2] + " __eou__ oh", *own[3:]],
            r"src-train.txt, line 3: .*'oh'.*tag",
        ),
        ("tgt", lambda own: [*own[:5], "<unk> well"], r"tgt-train.txt, line 6: .*speaker tag"),
        ("src", lambda own: ["<user0> a <user1> b", *own[1:]], r"line 1: .*second speaker tag"),
        ("tgt", lambda own: ["<user0> a __eou__ <user1> b", *own[1:]], r"line 1: a reply is one turn"),
    ],
)
def test_bad_parallel_files_are_named_with_their_line(name, change, message, tmp_path):
    data, path = module(tmp_path, write=write_parallel), tmp_path / f"{name}-train.txt"
    save(path, change(path.read_text().splitlines()))
    with pytest.raises(DataError, match=message):
        data.prepare_data()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": [', "not one JSON record"),
        ('{"text": "hello"}', 'no list of "messages"'),
        ('{"messages": ["hello"]}', "message 1 needs"),
        ('{"messages": [{"role": "user", "content": "a"}, {"role": "user"}]}', "message 2 needs"),
        ('{"messages": [{"role": "", "content": "a"}]}', "message 1 needs"),
        ('{"messages": [{"role": "user", "content": 3}]}', "message 1 needs"),
        ('{"messages": [{"role": "user", "content": {}}]}', "message 1 needs"),
    ],
)
def test_a_bad_chat_line_is_named(line, message, tmp_path):
    data, path = module(tmp_path, write=write_chat), tmp_path / "train.jsonl"
    save(path, [*path.read_text().splitlines(), "", line])
    with pytest.raises(DataError, match=f"train.jsonl, line 5: .*{message}"):
        data.prepare_data()


def test_labels_that_do_not_fit_are_masked_and_their_text_is_kept(tmp_path):
    data, path = module(tmp_path), tmp_path / "train" / "dialogues_act_train.txt"
    save(path, ["1 2 3 4 ", "1 2 3", "4 3 2"])
    found = sorted(row for batch in data.train_dataloader() for row in rows(batch))
    assert [row[-2:] for row in found[2:]] == [[[1, 2, 3], 4], [[-100], -100], [[4], 3], [[4, 3], 2]]
    assert pairs(data) == plain_pairs(TRAIN)
    assert any(re.search(r"acts do not match.*line 2", what) and n == 1 for what, n in data.report.items())
    assert next(iter(data.val_dataloader())).acts.unique().tolist() == [-100]
    for labels, message in {
        ("1 2 3 4", "1 5", "1 1 1"): "line 2: '5' is not",
        ("1 2 3 4", "1 2"): "pair up",
    }.items():
        save(path, labels)
        with pytest.raises(DataError, match=message):
            replace(data).prepare_data()


def test_files_that_cannot_be_used_are_explained(tmp_path, monkeypatch):
    def refusal(**options):
        with pytest.raises(DataError) as error:
            DialogDataModule(**options).prepare_data()
        return str(error.value)

    assert "has no dialogues_train.txt" in refusal(root=save(tmp_path / "empty" / "a", []).parent)
    assert "Pass root or train" in refusal(variant="dialog")
    assert "no dialogue with a reply" in refusal(train=save(tmp_path / "none.txt", []))
    assert "line 2: there is no __eou__" in refusal(train=save(tmp_path / "prose.txt", ["a __eou__ b", "c"]))
    assert "has no tgt-a.txt" in refusal(train=save(tmp_path / "src-a.txt", ["<user0> a"]))
    assert "holds replies" in refusal(train=save(tmp_path / "tgt-b.txt", ["<user0> a"]))
    assert "too few" in refusal(train=write_chat(tmp_path, "one", TRAIN[:1]))
    write_chat(tmp_path / "two", "train", TRAIN)
    path = write_daily(tmp_path / "two", "train", TRAIN)
    assert "could both be meant" in refusal(root="two")
    monkeypatch.setattr(lines, "MAX_TEXT_BYTES", 100)
    assert "Split it" in refusal(train=path, cache_dir=tmp_path / "cache")


@pytest.mark.parametrize("write", WRITERS)
def test_training_copies_of_held_out_dialogues_are_left_out(write, tmp_path):
    copy, other = ["IS it… raining", "Yes, it is!"], ["is it", "raining yes it is"]
    data = module(tmp_path, [*TRAIN, TRAIN[1], other], [copy], write)
    assert pairs(data) == plain_pairs([TRAIN[0], TRAIN[2], other])
    assert data.report["training examples that equal a held-out one, left out"] == 2
    assert len(pairs(data, "val")) == 1
    assert pairs(replace(data, keep_overlap=True)) == plain_pairs([*TRAIN, TRAIN[1], other])


def test_without_a_validation_file_whole_dialogues_are_held_out_with_their_copies(tmp_path):
    dialogues = [[f"say {number % 400}", "so", "be it"] for number in range(800)]
    data = DialogDataModule(variant="dialog", train=write_chat(tmp_path, "all", dialogues), val_share=0.25)
    assert len(pairs(data)) + len(pairs(data, "val")) == 1600
    assert len(pairs(data, "val")) / 1600 == pytest.approx(0.25, abs=0.06)
    assert data.report["training dialogues held out for validation"] == len(pairs(data, "val")) // 2
    assert {context for context, _ in pairs(data, "val")} == {"say <unk>", "say <unk> __eou__ so"}
    assert pairs(replace(data, split_seed=1)) != pairs(data)


def turns_in(path):
    return [
        [turn.strip() for turn in line.split("__eou__")[:-1]] for line in path.read_text().split("\n")[:-1]
    ]


def test_real_counts_and_the_same_examples_from_every_format(real, tmp_path):
    root = real("dailydialog")
    data = DialogDataModule(root=root, keep_overlap=True)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    assert [len(loader.dataset) for loader in loaders] == [76_052, 7_069, 6_740]
    for write in (write_parallel, write_chat):
        for split in ("train", "validation", "test"):
            write(tmp_path / write.__name__, split, turns_in(root / split / f"dialogues_{split}.txt"))
        for keep in (True, False):
            ours, other = (
                DialogDataModule(root=r, keep_overlap=keep) for r in (root, tmp_path / write.__name__)
            )
            for stage in ("train", "val", "test"):
                found = ([b[:7] for b in getattr(d, f"{stage}_dataloader")()] for d in (ours, other))
                assert digest(next(found)) == digest(next(found))


def test_real_training_has_no_held_out_example(real):
    def examples(split):
        for turns in turns_in(root / split / f"dialogues_{split}.txt"):
            plain = tuple(re.sub(r"[\W_]", "", turn.lower()) for turn in turns)
            yield from (plain[:stop] for stop in range(2, len(plain) + 1))

    root = real("dailydialog")
    held_out = {*examples("validation"), *examples("test")}
    kept = sum(example not in held_out for example in examples("train"))
    data = DialogDataModule(root=root)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    assert [len(loader.dataset) for loader in loaders] == [kept, 7_069, 6_740]
    assert data.report["training examples that equal a held-out one, left out"] == 76_052 - kept
    assert not any("also in training" in what for what in data.report)


def test_the_real_first_edition_loads_with_one_dialogue_masked(real):
    data = DialogDataModule(root=real("dailydialog-april2017"), keep_overlap=True)
    assert len(data.train_dataloader().dataset) == 76_053
    assert sum((batch.response_act == -100).sum() for batch in data.train_dataloader()) == 11
    assert sum("line 7852" in what for what in data.report) == 2
