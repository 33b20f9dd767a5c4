import json
import random
from dataclasses import replace
from itertools import product

import pytest
import torch

from datamodules import DataError, DialogDataModule
from datamodules.dialog.synthetic import write_corpus
from tests.dialog.files import TRAIN, module, pairs, rows, save, write_chat, write_parallel

PAD, START, END = range(3)
LINKED = {
    "chain": lambda a, b, speakers: abs(a - b) == 1,
    "ends": lambda a, b, speakers: {a, b} & {0, len(speakers) - 1},
    "speaker": lambda a, b, speakers: speakers[a] == speakers[b],
    "complete": lambda a, b, speakers: True,
}


def all_rows(loader):
    return sorted((row for batch in loader for row in rows(batch)), key=lambda row: row[0])


@pytest.fixture
def labelled(tmp_path):
    """Dialogues of (words, act) turns, some of them empty, and their module."""
    draw = random.Random(0)
    dialogues = [
        [
            (draw.choices("abcdefg", k=draw.randrange(9)), draw.randint(1, 4))
            for _ in range(draw.randint(2, 7))
        ]
        for _ in range(25)
    ]
    save(
        tmp_path / "train" / "dialogues_act_train.txt",
        (" ".join(str(a) for _, a in own) for own in dialogues),
    )
    return dialogues, module(
        tmp_path, [[" ".join(words) for words, _ in own] for own in dialogues], batch_size=7
    )


@pytest.mark.parametrize("layout", ["hierarchical", "flat"])
@pytest.mark.parametrize(
    ("length", "reply", "least", "most"), [(99, 99, 1, 99), (3, 3, 1, 2), (7, 5, 2, 3), (12, 9, 3, 9)]
)
def test_rows_equal_a_plain_implementation(labelled, layout, length, reply, least, most):
    dialogues, data = labelled
    data = replace(
        data, layout=layout, context_length=length, response_length=reply, min_turns=least, max_turns=most
    )
    ids, expected = {word: number for number, word in enumerate(data.vocabulary())}, []
    for dialogue in dialogues:
        turns = [([*map(ids.get, words), END], n % 2, act) for n, (words, act) in enumerate(dialogue)]
        for place in range(least, len(turns)):
            context, (tokens, speaker, act) = turns[:place][-most:], turns[place]
            if layout == "flat":
                kept = [(token, *labels) for own, *labels in context for token in own][1 - length :]
                words, speakers, acts = map(list, zip((START, *kept[0][1:]), *kept, strict=True))
                lengths = None
            else:
                texts, speakers, acts = map(list, zip(*context, strict=True))
                texts = [[START, *own[1 - length :]] for own in texts]
                words, lengths = [token for own in texts for token in own], list(map(len, texts))
            response = [START, *tokens[:-1][: reply - 2], END]
            expected.append([len(expected), words, lengths, response, speaker, speakers, acts, act])
    assert all_rows(data.train_dataloader()) == expected
    for batch in data.train_dataloader():
        real = batch.context_mask if layout == "flat" else batch.turn_mask
        assert batch.context.shape[-1] <= length and batch.response.shape[1] <= reply
        assert torch.equal(batch.context != PAD, batch.context_mask)
        assert torch.equal(batch.response != PAD, batch.response_mask)
        assert torch.equal(batch.acts != -100, real) and not batch.speakers[~real].any()
        assert {tensor.dtype for tensor in batch if tensor is not None} == {torch.int64, torch.bool}


def test_the_causal_mask_is_torchs(tmp_path):
    (batch,) = module(tmp_path, layout="flat").train_dataloader()
    theirs = torch.nn.Transformer.generate_square_subsequent_mask(batch.response.shape[1])
    assert torch.equal(batch.causal_mask, theirs == 0)


def test_a_changed_limit_or_vocabulary_is_never_served_from_the_cache(tmp_path):
    data = module(tmp_path)
    assert pairs(data)[0] == ("hello there", "hi , how are you ?")
    shorter = replace(data, context_length=3, response_length=4)
    assert (pairs(shorter)[0], shorter.store("train").folder) == (
        ("there", "hi ,"),
        data.store("train").folder,
    )
    assert pairs(replace(data, min_count=3))[0] == ("<unk> <unk>", "<unk> , <unk> <unk> <unk> ?")
    assert replace(data, max_vocabulary=6).vocabulary() == ["<pad>", "<bos>", "<eos>", "<unk>", ",", "?"]


def test_separate_vocabularies_hold_each_sides_own_words(tmp_path):
    data = module(tmp_path, [["a a b", "b c", "d d d"]], [["a d", "a d"]], separate_vocabularies=True)
    assert (data.vocabulary("context")[4:], data.vocabulary("response")[4:]) == (
        ["a", "b", "c"],
        ["d", "b", "c"],
    )
    assert pairs(data) == [("a a b", "b c"), ("a a b __eou__ b c", "d d d")]
    assert pairs(data, "val") == [("a <unk>", "<unk> d")]
    assert data.report == {f"val {side} tokens outside the vocabulary": 1 for side in ("context", "response")}


def test_a_hugging_face_tokeniser_gives_its_subwords(tmp_path, bert):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(bert)
    data = module(tmp_path, [["Golf winners", "more rains", "the news"]], tokenizer=bert, layout="flat")
    _, last = all_rows(data.train_dataloader())
    assert last[1] == tokenizer("Golf winners", "more rains")["input_ids"]
    assert tokenizer.convert_ids_to_tokens(last[1])[2:4] == ["winner", "##s"]
    assert last[3] == tokenizer("the news")["input_ids"]
    assert pairs(data)[1] == ("golf winners __eou__ more rains", "the news")


@pytest.mark.parametrize("layout", ["hierarchical", "flat"])
def test_batches_are_grouped_yet_change_order_and_members(layout, tmp_path):
    write_corpus(tmp_path, dialogues=3000)
    data = DialogDataModule(root=tmp_path, layout=layout, batch_size=32)
    first, second, mixed = (list(d.train_dataloader()) for d in (data, data, replace(data, grouping="none")))
    sizes = [batch.context.shape[1] for batch in first]
    assert sizes not in (sorted(sizes), sorted(sizes, reverse=True))
    members = [{frozenset(batch.example_id.tolist()) for batch in epoch} for epoch in (first, second)]
    assert len(members[0] & members[1]) < len(first) / 20
    assert 2 * sum(batch.context.numel() for batch in first) < sum(batch.context.numel() for batch in mixed)


@pytest.mark.parametrize("rules", [*([rule] for rule in LINKED), ["chain", "ends"], []])
def test_edges_follow_their_rules(labelled, rules):
    data = replace(labelled[1], layout="graph", edges=rules, max_turns=5)
    for row in all_rows(data.train_dataloader()):
        speakers, every = row[5], product(range(len(row[5])), repeat=2)
        expected = [
            [a, b] for a, b in every if a != b and any(LINKED[rule](a, b, speakers) for rule in rules)
        ]
        assert row[-2:] == [expected, [1] * len(expected)]


def test_graphs_are_batched_as_pytorch_geometric_does(labelled):
    geometric = pytest.importorskip("torch_geometric.data")
    data = replace(labelled[1], layout="graph", grouping="none")
    for batch in data.train_dataloader():
        graphs = [
            geometric.Data(x=context[real], edge_index=torch.tensor(row[-2], dtype=int).reshape(-1, 2).T)
            for context, real, row in zip(batch.context, batch.turn_mask, rows(batch), strict=True)
        ]
        theirs = geometric.Batch.from_data_list(graphs)
        assert torch.equal(theirs.x, batch.context[batch.turn_mask])
        assert all(torch.equal(theirs[name], getattr(batch, name)) for name in ("edge_index", "batch", "ptr"))


def with_edges(tmp_path, graphs, write=write_chat, val=1, **options):
    files = {"train": save(tmp_path / "e.jsonl", map(json.dumps, graphs))}
    files["val"] = save(tmp_path / "v.jsonl", ['{"edge_index": [[], []]}'] * val)
    return module(tmp_path, write=write, layout="graph", edge_files=files, **options)


def test_a_users_edges_stay_with_their_turns(tmp_path):
    graphs = [{"edge_index": [[0, 2, 3], [1, 1, 0]], "edge_weight": [0.5, 2, 9]}]
    graphs += [{"edge_index": [[0], [0]]}, {"edge_index": [[1.0], [0]]}]
    found = [row[-2:] for row in all_rows(with_edges(tmp_path, graphs, max_turns=2).train_dataloader())]
    assert found == [[[], []], [[[0, 1]], [0.5]], [[[1, 0]], [2]], [[[0, 0]], [1]], [[], []], [[[1, 0]], [1]]]
    without_second = with_edges(tmp_path, graphs)
    write_chat(tmp_path, "validation", [TRAIN[1]])
    assert all_rows(without_second.train_dataloader())[-1][-2:] == [[[1, 0]], [1]]


def test_parallel_files_have_a_graph_for_each_line(tmp_path):
    graphs = [{"edge_index": [[0], [0]], "edge_weight": [line]} for line in range(6)]
    data = with_edges(tmp_path, graphs, write_parallel, val=2)
    assert [row[-1] for row in all_rows(data.train_dataloader())] == [[line] for line in range(6)]


@pytest.mark.parametrize(
    ("graphs", "message"),
    [
        ([{"edge_index": [[0], [2]]}], "e.jsonl, line 2: an edge names turn '2', and the 2 turns"),
        ([{"edge_index": [[-1], [0]]}], "line 2: an edge names turn '-1'"),
        ([{"edge_index": [[0, 1], [1]]}], "line 2: .*two lists of one length"),
        ([{"edge_index": [[0], [1]], "edge_weight": [float("nan")]}], "line 2: .*finite"),
        ([], "1 graphs, for 3 lines"),
        ([{"edge_index": [[], []]}] * 3, "line 4: the split has only 3"),
    ],
)
def test_bad_edges_are_named(graphs, message, tmp_path):
    with pytest.raises(DataError, match=message):
        with_edges(tmp_path, [{"edge_index": [[0], [3]]}, *graphs]).prepare_data()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context_length": 2}, "at least 3"),
        ({"min_turns": 3, "max_turns": 2}, "above max_turns"),
        ({"min_turns": 9}, "leave no train example"),
        ({"edges": ["chian"]}, "Did you mean 'chain'"),
        ({"reply_speakers": ["assistant"]}, "user0, user1"),
        ({"edge_files": {"train": "x"}}, "graph layout"),
        ({"tokenizer": "bert", "min_count": 2}, "for the word tokeniser"),
    ],
)
def test_bad_options_are_refused(options, message, tmp_path):
    with pytest.raises(DataError, match=message):
        module(tmp_path, **options).train_dataloader()
