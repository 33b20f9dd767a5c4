from collections import Counter

import pytest
import torch

from datamodules import DataError, MindDataModule
from datamodules.core.formats import lines
from tests.helpers import digest
from tests.mind.files import (
    DEV,
    DEV_NEWS,
    EVERYTHING,
    NEWS,
    TRAIN,
    names,
    read_plainly,
    words,
    write_by_hand,
    write_generated,
)


@pytest.fixture
def root(tmp_path):
    return write_by_hand(tmp_path / "mind")


def only(loader):
    (batch,) = loader
    return batch


def text(data, tokens, mask):
    vocabulary = data.vocabulary()
    return [vocabulary[token] for token in tokens[mask].tolist()]


def check_against_a_plain_reader(root):
    data = MindDataModule(root=root)
    vocabulary, categories = data.vocabulary(), data.vocabulary("category")
    train_news, train_log = read_plainly(root / "train")
    assert set(vocabulary[2:]) == {word for row in train_news.values() for word in words(row[3])}
    clicks = [(row, item[:-2]) for row in train_log for item in row[4].split() if item.endswith("-1")]
    for batch in data.train_dataloader():
        assert len(set(batch.news.id.tolist())) == len(batch.news.id)
        assert set(range(1, len(batch.news.id))) <= set(
            torch.cat([batch.history, batch.candidates], 1).unique().tolist()
        )
        for place, number in enumerate(batch.example_id.tolist()):
            row, click = clicks[number]
            assert names(data, batch, batch.history[place], batch.history_mask[place]) == row[3].split()[-50:]
            first, *drawn = names(data, batch, batch.candidates[place], batch.candidate_mask[place])
            unclicked = Counter(item[:-2] for item in row[4].split() if item.endswith("-0"))
            assert (first, len(drawn)) == (click, min(4, unclicked.total()))
            assert Counter(drawn) <= unclicked

    dev_news, dev_log = read_plainly(root / "dev")
    for batch in data.val_dataloader():
        for place, number in enumerate(batch.example_id.tolist()):
            mask = batch.candidate_mask[place]
            shown = zip(
                names(data, batch, batch.candidates[place], mask), batch.labels[place][mask], strict=True
            )
            assert [f"{name}-{label:.0f}" for name, label in shown] == dev_log[number][4].split()
            assert batch.impression[place] == int(dev_log[number][0])
    known, articles = set(vocabulary), train_news | dev_news
    for news in data.news_dataloader():
        for number, title, category in zip(news.id.tolist(), news.title.tolist(), news.category, strict=True):
            if row := articles.get(data.news_ids[number]):
                expected = [word if word in known else "<unk>" for word in words(row[3])]
                assert [vocabulary[token] for token in title] == (expected + ["<pad>"] * 24)[:24]
                assert categories[category] == (row[1] if row[1] in categories else "<unk>")
    return data


def test_generated_files_in_many_blocks_equal_a_plain_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 1500)
    check_against_a_plain_reader(write_generated(tmp_path)["root"])


def test_the_real_subset_equals_a_plain_reader_and_its_known_counts(real):
    data = check_against_a_plain_reader(real("mind"))
    assert (len(data.train_dataloader().dataset), len(data.val_dataloader().dataset)) == (6053, 968)
    assert sum(int(batch.candidate_mask.sum()) for batch in data.val_dataloader()) == 39_375


def test_training_has_one_example_per_click_with_the_newest_history(root):
    data = MindDataModule(root=root, shuffle=False, history_length=2, negatives=3)
    batch = only(data.train_dataloader())
    histories = [names(data, batch, *row) for row in zip(batch.history, batch.history_mask, strict=True)]
    assert histories == [["N2", "N3"], [], [], ["N6"]]
    assert names(data, batch, batch.candidates[:, 0], batch.candidate_mask[:, 0]) == ["N4", "N2", "N3", "N2"]
    assert batch.candidate_mask.sum(1).tolist() == [3, 4, 4, 1]
    assert batch.labels.tolist() == [[1, 0, 0, 0]] * 4
    assert not batch.news.title[batch.candidates][~batch.candidate_mask].any()
    assert data.report["train impressions with no click, which give no example"] == 1


def test_negatives_are_drawn_afresh_and_evenly(root):
    data, drawn = MindDataModule(root=root, shuffle=False, negatives=2), Counter()
    for _ in range(300):
        batch = only(data.train_dataloader())
        drawn.update(names(data, batch, batch.candidates[1, 1:], batch.candidate_mask[1, 1:]))
    assert set(drawn) == {"N1", "N4", "N5", "N6"}
    assert all(120 < count < 180 for count in drawn.values())


def test_fields_by_hand(root):
    data = MindDataModule(root=root, fields=["title", "abstract", "subcategory", "domain"], title_length=4)
    news = only(data.news_dataloader())
    assert data.news_ids == ["<pad>", "N1", "N2", "N3", "N4", "N5", "N6", "N7"]
    titles = [" ".join(text(data, *row)) for row in zip(news.title, news.title_mask, strict=True)]
    assert titles[:2] + titles[4:5] + titles[7:] == ["", '" quoted " start', "null", "<unk> rain <unk>"]
    assert text(data, news.abstract[3], news.abstract_mask[3]) == ["café", "talk"]
    assert data.vocabulary("domain") == ["<unk>", "b.example", "a.example"]
    assert news.domain.tolist() == [0, 2, 1, 2, 1, 1, 1, 0]
    assert data.vocabulary("subcategory") == ["<unk>", "golf", "world", "diet", "us"]
    assert (news.category, news.body) == (None, None)
    assert only(data.val_dataloader()).user.tolist() == [1, 0]


def test_articles_that_training_never_shows_teach_no_words(tmp_path):
    merged = MindDataModule(root=write_by_hand(tmp_path, news=[*NEWS, DEV_NEWS[-1]]))
    assert "song" not in merged.vocabulary()
    assert "music" not in merged.vocabulary("category")


def test_an_id_that_means_another_article_in_dev_keeps_both_texts(tmp_path):
    other = [[*NEWS[0][:3], "More golf", *NEWS[0][4:]], *DEV_NEWS[1:]]
    data = MindDataModule(root=write_by_hand(tmp_path, dev_news=other))
    batch = only(data.val_dataloader())
    row = batch.history[0, 0]
    assert text(data, batch.news.title[row], batch.news.title_mask[row]) == ["more", "golf"]


def test_extra_histories_keep_their_newest_entries(tmp_path):
    def extended(rows):
        return [
            [*row, "old#TAB#golf#N#clubs#TAB#rain" * (row[0] != "2"), "", "A page", "", ""] for row in rows
        ]

    root = write_by_hand(tmp_path, extended(TRAIN), extended(DEV))
    data = MindDataModule(root=root, histories=["search", "browsing"], extra_history_length=2, shuffle=False)
    batch = only(data.train_dataloader())
    assert [text(data, batch.search[0, n], batch.search_mask[0, n]) for n in (0, 1)] == [
        ["golf", "clubs"],
        ["rain"],
    ]
    assert not batch.search_mask[1].any()
    assert text(data, batch.browsing[1], batch.browsing_mask[1]) == ["a", "page"]


def test_random_articles_come_from_training_with_their_categories(root):
    data = MindDataModule(root=root, random_articles=30)
    batch = only(data.train_dataloader())
    assert {data.news_ids[n] for n in batch.news.id[batch.random_articles].flatten()} == {
        row[0] for row in NEWS
    }
    assert torch.equal(batch.news.category[batch.random_articles], batch.random_category)


def test_hugging_face_titles_keep_their_closing_token(root, bert):
    news = only(MindDataModule(root=root, tokenizer=bert, title_length=4).news_dataloader())
    assert news.title[[0, 2, 4]].tolist() == [[0, 0, 0, 0], [2, 8, 1, 3], [2, 1, 3, 0]]


def test_test_scores_dev_and_says_so_unless_a_test_split_has_labels(tmp_path, messages):
    root = write_generated(tmp_path)["root"]
    data = MindDataModule(root=root)
    assert digest(list(data.test_dataloader())) == digest(list(data.val_dataloader()))
    assert any("test scores dev" in message for message in messages)
    assert only(data.predict_dataloader()).labels is None
    for name in ("news.tsv", "behaviors.tsv"):
        (root / "test" / name).write_bytes((root / "train" / name).read_bytes())
    assert len(MindDataModule(root=root).test_dataloader().dataset) == 61


@pytest.mark.parametrize(
    "spelling", ["11/{}/2019 5:53:12 AM", "2019-11-{:02}T05:53", "{}.11.2019 05:53", "Nov {}, 2019"]
)
def test_the_last_day_is_held_out_however_dates_are_spelt(tmp_path, spelling):
    train = [
        [*row[:2], spelling.format(day), *row[3:]] for row, day in zip(TRAIN, (9, 10, 13, 13), strict=True)
    ]
    data = MindDataModule(root=write_by_hand(tmp_path, train), hold_out_last_day=True, shuffle=False)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    assert [only(loader).impression.tolist() for loader in loaders] == [[1, 2, 2], [3, 4], [7, 5]]
    assert data.vocabulary("user") == ["<unk>", "U1", "U2"]


def test_ambiguous_dates_are_not_guessed(tmp_path):
    train = [
        [*row[:2], day, *row[3:]] for row, day in zip(TRAIN, ["01/02/2019", "02/01/2019"] * 2, strict=True)
    ]
    with pytest.raises(DataError, match="day or the month first"):
        MindDataModule(root=write_by_hand(tmp_path, train), hold_out_last_day=True).prepare_data()


def test_only_options_that_shape_the_store_make_a_new_one():
    def folder(**options):
        return MindDataModule(variant="synthetic", **options).store("train").folder

    assert folder() == folder(history_length=3, title_length=5, negatives=1, random_articles=1)
    assert len({folder(), folder(min_count=2), *(folder(**{k: v}) for k, v in EVERYTHING.items())}) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "smal"}, "Did you mean 'small'"),
        ({"fields": ["titel"]}, "Did you mean 'title'"),
        ({"fields": "title"}, "a list of names"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"history_length": 2.5}, "history_length must be"),
        ({"variant": "synthetic", "root": "."}, "writes its own files"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(DataError, match=message):
        MindDataModule(**options)
