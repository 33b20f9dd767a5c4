"""What a file's name says: which split it belongs to, and whether it is data at all."""

import re

from datamodules.core.errors import DataError
from datamodules.core.sources.archives import plain_name

SPLIT_WORDS = {
    "train": ("train", "training", "trainset", "traindata"),
    "val": (
        *("val", "valid", "validation", "dev", "eval", "evaluation", "heldout", "holdout"),
        *("valset", "validset", "validationset", "devset", "evalset", "valdata", "devdata"),
    ),
    "test": ("test", "testing", "testset", "testdata", "devtest", "testa", "testb", "tst"),
}
_SPLIT_OF_WORD = {word: split for split, words in SPLIT_WORDS.items() for word in words}
SPLIT_WORD = f"({'|'.join(_SPLIT_OF_WORD)})"
"""A pattern for any word that names a split."""

RECORD_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".feather", ".xlsx")
SPREADSHEET_ENDINGS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
TABLE_NAMES = (
    r".*\.(csv|tsv|tab|txt|json|jsonl|ndjson|parquet(\.gzip|\.snappy)?|pq|arrow|feather|ipc|xls[xmb]?|ods)"
    r"|[^.]*"
)
"""A pattern for the names that a table may have."""
BINARY_ENDINGS = (
    *(".bin", ".idx", ".npy", ".npz", ".pt", ".pth", ".ckpt", ".safetensors", ".h5", ".hdf5", ".onnx"),
    *(".pkl", ".pickle", ".db", ".sqlite", ".model", ".pyc", ".so", ".dll", ".exe", ".tfrecord"),
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".ico", ".mp3", ".mp4", ".wav"),
    *(".pdf", ".doc", ".docx", ".ppt", ".pptx", ".epub", ".7z", ".rar", ".lz4"),
)
SCRIPT_ENDINGS = (".py", ".sh", ".ipynb", ".yaml", ".yml", ".toml", ".cfg", ".ini", ".log")
"""These lie beside a corpus, unless the corpus is made of them."""

_ABOUT_THE_DATA = re.compile(
    r"read_?me([-_.].*)?"
    r"|(licen[cs]e|copying|copyright|notice|changelog|citation)(\.(txt|md|rst|cff|bib))?"
    r"|licen[cs]e[-_.](mit|apache|bsd|gpl|cc|data)\b.*"
    r"|_(success|metadata|common_metadata|started_\d+|committed_\d+)"
    r"|(dataset_infos?|dataset_dict|state|dataset-metadata)\.json"
    r"|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow|(eval|train|all|test)_results\.json"
    r"|(md5|sha\d+)sums?(\.txt)?|.*\.(crc|md5|sha256|lock|part)"
    r"|(dataset[-_]?card|checksums?|classes|vocab|merges|urls_\w+)\.(txt|md)|.*\.(bak|vocab|feat)"
    r"|(tokenizer(_config)?|special_tokens_map|vocab|label_?map|id2label|label2id)\.json"
    r"|((sample|random)_?)?submission\.csv|thumbs\.db|desktop\.ini|~\$.*"
)
_TITLE = re.compile(r"(?i)(?!.*\b(set|data|split|copy|corpus|file)\b)(\S+ +){2,}\S*[a-z]\.(txt|md)")
"""As in `The Test of Courage.txt`."""
_FOLDERS_WITHOUT_DATA = ("__macosx", "__pycache__", "_temporary", "_delta_log", "lightning_logs")


def is_hidden(name: str) -> bool:
    """Of a file or a folder."""
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in _FOLDERS_WITHOUT_DATA


def is_about_the_data(name: str) -> bool:
    """READMEs, licences and markers such as `_SUCCESS`. `license_plates.txt` is none of them."""
    return bool(_ABOUT_THE_DATA.fullmatch(plain_name(name)))


def split_of(path: str) -> str | None:
    """The split that a whole word in a path names, as in `c4-validation.0.json` or `dev/a.txt`.

    The innermost word counts, so `tweet_eval/train.csv` trains. But nothing in `test/` does.
    """
    parts = path.split("/")
    named = [splits[0] for splits in map(_splits_in, reversed(parts)) if len(splits) == 1]
    if named[:1] == ["train"]:
        plain_folders = [_SPLIT_OF_WORD.get(folder.lower(), "train") for folder in reversed(parts[:-1])]
        return next((split for split in plain_folders if split != "train"), "train")
    return next(iter(named), None)


def require_one_split(file: object, name: str) -> None:
    splits = _splits_in(name)
    if len(splits) > 1:
        raise DataError(
            f"The name of {file} says both {splits[0]} and {splits[1]}. "
            "Rename or move it, or name each split's own files with train, val and test."
        )


def _splits_in(name: str) -> list[str]:
    if _TITLE.fullmatch(name):
        return []
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])(?!Eval)", " ", name).lower()  # SemEval and HumanEval are corpora
    spaced = re.sub(r"\b(held|hold)[-_ ]out", r"\1out", spaced.replace("_", " "))
    words = re.findall(r"[^\W\d]+", spaced)
    splits = list(dict.fromkeys(_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD))
    return ["test"] if set(splits) == {"val", "test"} else splits
