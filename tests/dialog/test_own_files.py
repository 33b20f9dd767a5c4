"""Users' chat files: their forms, what counts as a reply, and hold-outs that cannot leak."""

import gzip
import json
import random
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from datamodules import DataError, DialogDataModule
from tests.dialog.files import (
    TRAIN,
    VAL,
    WRITERS,
    chat,
    module,
    pairs,
    plain_pairs,
    save,
    save_records,
    write_chat,
    write_daily,
)

CALL = [{"id": "c1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}]
QUESTIONS = [(f"question {number}", f"answer {number}") for number in range(10)]


def own(train, **options):
    return DialogDataModule(variant="dialog", train=train, **options)


def validated_apart(train, **options):
    """All of `train` is trained on, so all its words are known."""
    return own(train, val=[chat(*VAL[0])], **options)


def example_count(data):
    return len(data.train_dataloader().dataset) + len(data.val_dataloader().dataset)


def message(role, content, **more):
    return {"role": role, "content": content, **more}


BEFORE_THE_REPLY = {
    "empty call": [message("assistant", "", tool_calls=CALL), message("tool", "sunny")],
    "null call": [message("assistant", None, tool_calls=CALL), message("ipython", "sunny")],
    "call with text": [message("assistant", "let me look", tool_calls=CALL), message("tool", "sunny")],
    "function": [{"role": "assistant", "function_call": CALL[0]["function"]}, message("function", "sunny")],
    "weight 0": [message("assistant", "no idea", weight=0), message("user", "try again")],
}


@pytest.mark.parametrize("kind", BEFORE_THE_REPLY)
def test_tools_and_turns_of_weight_0_are_context_and_never_replies(kind, tmp_path):
    between = BEFORE_THE_REPLY[kind]
    records = [
        {"messages": [message("user", question), *between, message("assistant", answer, weight=1)]}
        for question, answer in QUESTIONS
    ]
    path = save_records(tmp_path / "chats.jsonl", records)
    assert example_count(own(path, reply_speakers=["assistant"])) == 10
    assert example_count(own(path)) == (20 if kind == "weight 0" else 10)
    said = [turn["content"] for turn in between if turn.get("content")]
    expected = [(" __eou__ ".join([question, *said]), answer) for question, answer in QUESTIONS]
    assert pairs(validated_apart(path, reply_speakers=["assistant"])) == expected


def test_a_question_of_weight_0_still_has_its_answer():
    records = [{"messages": [message("user", "why", weight=0), message("assistant", "because")]}]
    assert pairs(validated_apart(records)) == [("why", "because")]


FORMS = {
    "openai": chat,
    "parts": lambda question, answer: chat(
        [{"type": "text", "text": question}], [{"type": "text", "value": answer}]
    ),
    "refusal": lambda question, answer: {
        "messages": [message("user", question), message("assistant", None, refusal=answer)]
    },
    "sharegpt": lambda question, answer: {
        "conversations": [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]
    },
    "alpaca": lambda question, answer: {"instruction": question, "input": "", "output": answer},
    "dolly": lambda question, answer: {
        "instruction": question.split()[0],
        "context": question.split()[1],
        "response": answer,
    },
    "completion": lambda question, answer: {"prompt": question, "completion": answer},
    "completion as messages": lambda question, answer: {
        "prompt": [message("user", question)],
        "completion": [message("assistant", answer)],
    },
}


def as_array(records, folder):
    return save(folder / "chats.json", [json.dumps(records, indent=2)])


def as_parquet(records, folder):
    pq.write_table(pa.Table.from_pylist(records), folder / "chats.parquet")
    return folder / "chats.parquet"


CONTAINERS = {
    "lines": lambda records, folder: save_records(folder / "chats.jsonl", records),
    "array": as_array,
    "parquet": as_parquet,
    "list": lambda records, folder: records,
    "arrow": lambda records, folder: pa.Table.from_pylist(records),
    "frame": lambda records, folder: pd.DataFrame(records),
    "dicts of a frame": lambda records, folder: pd.read_parquet(as_parquet(records, folder)).to_dict(
        "records"
    ),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_record_gives_the_same_examples(form, container, tmp_path):
    train = CONTAINERS[container]([FORMS[form](*pair) for pair in QUESTIONS], tmp_path)
    data = validated_apart(train)
    assert pairs(data) == QUESTIONS
    assert data.vocabulary("speakers") == ["user", "assistant", "<unk>"]
    assert example_count(own(train)) == 10


def test_the_header_tells_the_separator_and_the_sheet(tmp_path):
    examples = [("yes , well , is it ?", "no , it is not"), ("and now ?", "now")]
    frame = pd.DataFrame(examples, columns=["prompt", "completion"])
    frame.to_csv("semicolons.csv", sep=";", index=False)
    frame.to_csv("tabs.csv", sep="\t", index=False)
    with pd.ExcelWriter("sheets.xlsx") as book:
        pd.DataFrame({"about": ["some chats"]}).to_excel(book, sheet_name="Read me", index=False)
        frame.to_excel(book, sheet_name="Chats", index=False)
    for name in ("semicolons.csv", "tabs.csv", "sheets.xlsx"):
        assert pairs(validated_apart(name)) == examples
    with pytest.raises(DataError, match="none of the columns of chat records"):
        own(save(tmp_path / "other.csv", ["text,label", "a,b"])).prepare_data()


def test_a_block_of_records_with_no_message_is_refused_like_any_without_a_reply():
    with pytest.raises(DataError, match="no dialogue with a reply"):
        own([{"messages": []}]).prepare_data()


@pytest.mark.parametrize("form", ["openai", "sharegpt", "alpaca", "dolly", "completion"])
def test_records_in_a_csv_file(form, tmp_path):
    frame = pd.DataFrame([FORMS[form](*pair) for pair in QUESTIONS])
    frame = frame.map(lambda value: value if isinstance(value, str) else json.dumps(value))
    frame.rename(columns=str.title).to_csv(tmp_path / "chats.csv", index=False)
    assert pairs(validated_apart("chats.csv")) == QUESTIONS


def test_sharegpt_prompts_and_tools_are_context():
    turns = {
        "system": "be brief",
        "human": "rain ?",
        "function_call": "{}",
        "observation": "dry",
        "gpt": "no",
    }
    record = {"conversations": [{"from": name, "value": text} for name, text in turns.items()]}
    assert pairs(validated_apart([record])) == [("be brief __eou__ rain ? __eou__ dry", "no")]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"prompt": "a", "chosen": "b", "rejected": "c"}, "preference record"),
        ({"conversations": [{"from": "human"}]}, 'message 1 needs a "from" and a "value"'),
        ({"instruction": "a", "output": 4}, "must be text"),
        ({"prompt": "a", "completion": 4}, "must be text"),
        ({"messages": "[{'role': 'user'}]"}, "not a list in JSON"),
    ],
)
def test_a_record_that_is_no_conversation_is_refused(record, cause):
    with pytest.raises(DataError, match=f"the train data, row 2: .*{cause}"):
        own([chat("a", "b"), record]).prepare_data()


def test_another_encoding_is_refused_until_it_is_named(tmp_path):
    (tmp_path / "chats.txt").write_bytes("café ? __eou__ très bien __eou__\n".encode("latin-1"))
    with pytest.raises(DataError, match="encoding"):
        validated_apart("chats.txt").prepare_data()
    assert pairs(validated_apart("chats.txt", encoding="latin-1")) == [("café ?", "très bien")]


@pytest.mark.parametrize("option", ["root", "train"])
def test_a_download_from_the_hub_is_sorted_into_its_splits(option, tmp_path):
    folder = tmp_path / "hub [1]" / "data"
    folder.mkdir(parents=True)
    shards = {"train-00000-of-00002": TRAIN[:1], "train-00001-of-00002": TRAIN[1:], "validation-0": VAL}
    shards["test-00000-of-00001"] = [["good", "fine"]]
    for name, dialogues in shards.items():
        pq.write_table(
            pa.Table.from_pylist([chat(*turns) for turns in dialogues]), folder / f"{name}.parquet"
        )
    save(folder.parent / "README.md", ["A card"])
    data = DialogDataModule(variant="dialog", **{option: folder.parent})
    assert pairs(data) == plain_pairs(TRAIN)
    assert len(pairs(data, "val")) == 2
    assert pairs(data, "test") == [("good", "fine")]
    assert data.report["files not read: README.md"] == 1


def test_a_file_its_gzip_and_its_link_are_read_once(tmp_path):
    path = write_chat(tmp_path / "logs", "chats", QUESTIONS)
    path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.with_name("latest.jsonl").symlink_to(path)
    assert example_count(own("logs")) == 10


def conversations(count, greeting=()):
    """Of words that all occur in training, whatever is held out."""
    draw = random.Random(0)
    words = [f"w{number}" for number in range(30)]
    return [
        [*greeting, *(" ".join(draw.choices(words, k=5)) for _ in range(2 * draw.randint(1, 8)))]
        for _ in range(count)
    ]


def request_log(dialogues):
    """One record for each request, with the conversation so far, and conversations mixed as in a real log."""
    records = [turns[:stop] for turns in dialogues for stop in range(2, len(turns) + 1, 2)]
    random.Random(1).shuffle(records)
    return records


@pytest.mark.parametrize("write", WRITERS)
def test_records_that_continue_one_another_stay_together(write, tmp_path):
    records = request_log(conversations(150))
    data = own(write(tmp_path, "log", records), keep_overlap=True)
    training = pairs(data)
    validation = pairs(data, "val")
    assert sorted(training + validation) == sorted(plain_pairs(records))
    assert not set(training) & set(validation)
    openings = {context for context, _ in validation if "__eou__" not in context}
    assert len(openings) == pytest.approx(15, abs=11)  # three standard deviations
    assert pairs(replace(data, keep_overlap=False)) == training


def test_records_stay_together_when_their_earlier_replies_have_weight_0():
    records = [chat(*turns) for turns in request_log(conversations(150))]
    for record in records:
        for earlier in record["messages"][:-1]:
            earlier["weight"] = 0
    data = own(records)
    first_turns = [{context.split(" __eou__")[0] for context, _ in pairs(data, s)} for s in ("train", "val")]
    assert first_turns[1]
    assert not first_turns[0] & first_turns[1]
    assert example_count(data) == len(records)


def test_conversations_that_share_a_greeting_go_by_what_follows_it(tmp_path):
    records = request_log(conversations(200, greeting=["hi", "hello"]))
    data = own(write_chat(tmp_path, "log", records))
    training = pairs(data)
    validation = pairs(data, "val")
    assert not set(training) & set(validation)
    topics = [
        {reply for context, reply in examples if context == "hi __eou__ hello"}
        for examples in (training, validation)
    ]
    assert len(topics[0]) + len(topics[1]) == 200
    assert 8 <= len(topics[1]) <= 35
    left_out = data.report["training examples that equal a held-out one, left out"]
    assert left_out == len(records) - validation.count(("hi", "hello"))


def test_an_edit_elsewhere_moves_no_dialogue(tmp_path):
    def held_out(dialogues):
        return set(pairs(own(write_chat(tmp_path, "all", dialogues)), "val"))

    dialogues = conversations(400)
    before = held_out(dialogues[1:-1])
    edited = [dialogues[0], *reversed(dialogues[1:-1]), dialogues[-1]]
    assert before
    assert held_out(edited) - set(plain_pairs([dialogues[0], dialogues[-1]])) == before


@pytest.mark.parametrize("write", WRITERS)
def test_only_the_training_examples_that_are_held_out_are_left_out(write, tmp_path):
    write(tmp_path, "test", [[*TRAIN[1], "good"]])
    data = module(tmp_path, val=[[*TRAIN[0][:3], "yes"]], write=write)
    assert pairs(data) == [plain_pairs(TRAIN)[number] for number in (2, 5)]
    assert data.report["training examples that equal a held-out one, left out"] == 4
    assert [len(pairs(data, stage)) for stage in ("val", "test")] == [3, 2]
    assert overlap_in(data.describe()) == ["0.00%", "0.00%"]

    kept = replace(data, keep_overlap=True)
    assert pairs(kept) == plain_pairs(TRAIN)
    assert kept.report["val rows that are also in training"] == 2
    assert kept.report["test rows that are also in training"] == 1
    assert overlap_in(kept.describe()) == ["66.67%", "50.00%"]


def overlap_in(description):
    (line,) = [line for line in description.splitlines() if "overlap: examples also in training" in line]
    return [cell for cell in line.split() if cell.endswith("%")]


def test_the_training_store_follows_the_held_out_files_unless_overlap_is_kept(tmp_path):
    data = module(tmp_path)
    kept_folder = replace(data, keep_overlap=True).store("train").folder
    assert pairs(data) == plain_pairs(TRAIN)
    write_daily(tmp_path, "validation", [TRAIN[1]])
    assert pairs(replace(data)) == plain_pairs([TRAIN[0], TRAIN[2]])
    assert replace(data, keep_overlap=True).store("train").folder == kept_folder


def test_what_is_cut_to_a_limit_is_counted(tmp_path):
    def cuts(**options):
        report = module(tmp_path, **options).report
        return {what: count for what, count in report.items() if what.startswith("train ") and "cut" in what}

    assert cuts() == {}
    assert cuts(response_length=8) == {"train responses cut": 1}
    assert cuts(max_turns=2) == {"train contexts cut to max_turns": 1}
    assert cuts(context_length=7) == {"train contexts cut to context_length": 3}
    assert cuts(context_length=8) == {}
    assert cuts(context_length=11, layout="flat") == {"train contexts cut to context_length": 1}
