"""MIND's editions."""

from functools import partial

from datamodules.core.sources.download import Download
from datamodules.core.sources.names import SPLIT_WORD
from datamodules.core.sources.variants import FileNames, Variant
from datamodules.mind.synthetic import write_corpus

NEWS_NAMES = r"news\.(tsv|csv|txt)"
BEHAVIORS_NAMES = r"behaviou?rs([_-][^/]+)?\.(tsv|csv|txt)"
_NAMES = f"({NEWS_NAMES}|{BEHAVIORS_NAMES})"
_FOLDER = "https://huggingface.co/datasets/Recommenders/MIND/resolve/2115068f457b577f93a268fffe22373e45727d89"
_TERMS = "https://github.com/msnews/MIND/blob/master/MSR%20License_Data.pdf"
_LARGE_TEST = Download(
    "MINDlarge_test.zip",
    ("https://huggingface.co/datasets/yjw1029/MIND/resolve/main/MINDlarge_test.zip",),
    terms=_TERMS,
    split="predict",
    gated=True,
)


def _edition(
    name: str, train: tuple[int, str], dev: tuple[int, str], gated: tuple[Download, ...] = ()
) -> Variant:
    """`train` and `dev` are the size and the SHA-256 of each zip."""
    downloads = []
    for split, word, (size, sha256) in (("train", "train", train), ("val", "dev", dev)):
        file = f"MIND{name}_{word}.zip"
        downloads.append(Download(file, (f"{_FOLDER}/{file}",), size, f"sha256:{sha256}", _TERMS, split))
    return Variant(
        licence="Microsoft Research terms: non-commercial research, no redistribution",
        citation='Wu et al., "MIND: A Large-scale Dataset for News Recommendation", ACL 2020',
        downloads=[*downloads, *gated],
        download_folder="mind",
        splits=["train", "val"],
        data_names=_NAMES,
        names=[
            FileNames(rf"mind{name}_{SPLIT_WORD}(\.zip)?/(.*/)?{_NAMES}"),
            FileNames(rf"^(?!.*mind(demo|small|large)_)(.*/)?{SPLIT_WORD}(\.zip)?/(.*/)?{_NAMES}"),
            FileNames(rf"^{_NAMES}"),
        ],
        required={"train": f"train/, MIND{name}_train/ or MIND{name}_train.zip"},
        archives=rf"(mind[a-z]+_)?{SPLIT_WORD}\.zip",
        keeps_held_out=True,
    )


VARIANTS = {
    "demo": _edition(
        "demo",
        train=(17_372_879, "b1031e2ffcc6d802fc13f60bb959add02ce0d80bb20532e576b7cc8716f43b44"),
        dev=(10_080_022, "4e330564ab66591ed19ab4421de52a594d9140e3a7bf41f37d1c54b55381f898"),
    ),
    "small": _edition(
        "small",
        train=(52_994_575, "6ef97a271580b98ccfc4301ada55cc639423cb0576a78b8dcfcf74a4dbcc3194"),
        dev=(30_948_560, "d6ce515dcaa6b6d47ddf0a326eebc8a31b84735ae410285c9882ca2a06eec669"),
    ),
    "large": _edition(
        "large",
        train=(531_360_717, "7e7da0ecc45db1d8769eebf92301675e7af443b0d5266ac12b6e102bb8399233"),
        dev=(103_592_887, "67b0437b48b6baee5655b6063a56d29edbcc92308fc0140555b0ae27263cf9e9"),
        gated=(_LARGE_TEST,),
    ),
    "synthetic": Variant(
        generate=partial(write_corpus, extra_columns=True), data_names=_NAMES, keeps_held_out=True
    ),
}
