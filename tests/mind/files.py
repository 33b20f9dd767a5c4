"""MIND files for tests, and a plain reader to check ours against."""

import re
import unicodedata

from datamodules.mind.synthetic import write_corpus

EVERYTHING = {
    "fields": ["title", "abstract", "body", "category", "subcategory", "domain"],
    "histories": ["browsing", "search"],
    "random_articles": 2,
    "hold_out_last_day": True,
}

NEWS = [
    [
        "N1",
        "sports",
        "golf",
        '"Quoted" start of a title',
        "An abstract.",
        "https://www.a.example/1",
        "[]",
        "[]",
    ],
    ["N2", "news", "world", "Rain, rain; and more rain", "", "https://b.example/2", "[]", "[]"],
    ["N3", "sports", "golf", "Golf's 3 winners", "Café talk", "https://a.example/3", "[]", "[]"],
    ["N4", "health", "diet", "null", "NA", "https://b.example/4", "[]", "[]"],
    ["N5", "news", "world", "More news", "x", "https://b.example/5", "[]", "[]"],
    ["N6", "news", "us", "The end", "y", "https://b.example/6", "[]", "[]"],
]
DEV_NEWS = [*NEWS[:4], ["N7", "music", "pop", "Unseen rain song", "", "https://c.example/7", "[]", "[]"]]
TRAIN = [
    ["1", "U1", "11/9/2019 5:53:12 AM", "N1 N2 N3", "N4-1 N5-0 N6-0"],
    ["2", "U2", "11/10/2019 1:02:03 PM", "", "N1-0 N2-1 N3-1 N4-0 N5-0 N6-0"],
    ["3", "U1", "11/13/2019 11:00:00 PM", "N6", "N2-1"],
    ["4", "U3", "11/13/2019 9:00:00 AM", "N5", "N1-0 N2-0"],
]
DEV = [
    ["7", "U1", "11/15/2019 5:53:12 AM", "N1 N2", "N7-0 N3-1 N4-0"],
    ["5", "U9", "11/15/2019 6:53:12 AM", "", "N1-1 N7-0"],
]


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def write_by_hand(root, train=TRAIN, dev=DEV, news=NEWS, dev_news=DEV_NEWS, spell=tsv):
    for split, (behaviors, articles) in {"train": (train, news), "dev": (dev, dev_news)}.items():
        (root / split).mkdir(parents=True, exist_ok=True)
        (root / split / "behaviors.tsv").write_bytes(spell(behaviors).encode())
        (root / split / "news.tsv").write_bytes(spell(articles).encode())
    return root


def write_generated(folder, held_out=0):
    if not (folder / "train").exists():
        write_corpus(folder, {"train": 61, "dev": 23 + 6 * held_out, "test": 11}, 200, extra_columns=True)
        if held_out:
            news = folder / "dev" / "news.tsv"
            news.write_text(news.read_text().replace("ba", "zzyzx"))
    return {"root": folder}


def rows(batch):
    def articles(places):
        return [None if column is None else column[places].tolist() for column in batch.news]

    return [
        (
            int(batch.example_id[row]),
            int(batch.user[row]),
            articles(batch.history[row]),
            articles(batch.candidates[row][mask]),
            None if batch.labels is None else batch.labels[row][mask].tolist(),
            None if batch.random_articles is None else articles(batch.random_articles[row]),
            [None if extra is None else extra[row].tolist() for extra in (batch.browsing, batch.search)],
        )
        for row, mask in enumerate(batch.candidate_mask)
    ]


def read_plainly(folder):
    """A split's news by id, and its rows."""
    news, log = (
        (folder / name).read_text().rstrip("\n").split("\n") for name in ("news.tsv", "behaviors.tsv")
    )
    return {line.split("\t")[0]: line.split("\t") for line in news}, [line.split("\t") for line in log]


def words(text):
    text = unicodedata.normalize("NFKC", text.strip("\ufeff ")).translate(str.maketrans("‘’“”", "''\"\""))
    return re.findall(r"\w+|[^\w\s]", text.lower())


def names(data, batch, places, mask):
    """The raw ids at some places in a batch's table of news."""
    return [data.news_ids[number] for number in batch.news.id[places[mask]].tolist()]
