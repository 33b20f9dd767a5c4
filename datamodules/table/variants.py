"""The built-in tables."""

from datamodules.core.sources.download import Download
from datamodules.core.sources.names import TABLE_NAMES
from datamodules.core.sources.variants import FileNames, Variant
from datamodules.table.synthetic import write_corpus

_BANKING77 = "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data"

VARIANTS = {
    "table": Variant(data_names=TABLE_NAMES),
    "sst2": Variant(
        licence="none is stated",
        citation='Socher et al., "Recursive Deep Models for Semantic Compositionality Over a Sentiment '
        'Treebank", EMNLP 2013',
        defaults={"text": "sentence"},
        downloads=[
            Download(
                "SST-2.zip",
                urls=("https://dl.fbaipublicfiles.com/glue/data/SST-2.zip",),
                checksum="sha256:d67e16fb55739c1b32cdce9877596db1c127dc322d93c082281f64057c16deaa",
            )
        ],
        data_names=TABLE_NAMES,
        names=[FileNames(r"(train|dev|test)\.tsv", one_per_split=True)],
        required={"train": "train.tsv", "val": "dev.tsv", "test": "test.tsv"},
        archives=r"sst-2\.zip",
    ),
    "banking77": Variant(
        licence="CC BY 4.0, labelled by PolyAI",
        citation='Casanueva et al., "Efficient Intent Detection with Dual Sentence Encoders", 2020',
        defaults={"label": "category"},
        downloads=[
            Download(
                "train.csv",
                urls=(f"{_BANKING77}/train.csv",),
                size=839_073,
                checksum="sha256:b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b",
                terms="CC BY 4.0",
            ),
            Download(
                "test.csv",
                urls=(f"{_BANKING77}/test.csv",),
                size=239_961,
                checksum="sha256:d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d",
                terms="CC BY 4.0",
            ),
        ],
        splits=["train", "test"],
        data_names=TABLE_NAMES,
        names=[FileNames(r"(train|test)\.csv", one_per_split=True)],
        required={"train": "train.csv", "test": "test.csv"},
        archives=r"banking.*\.zip",
    ),
    "synthetic": Variant(generate=write_corpus, splits=["train", "test"], data_names=TABLE_NAMES),
}
