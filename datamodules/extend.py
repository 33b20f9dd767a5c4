"""All that a new corpus imports. docs/adding-a-corpus.md walks through one."""

from datamodules.core.describe.statistics import Statistics
from datamodules.core.errors import DataError, bad_line, quote, require_at_least, require_names, require_share
from datamodules.core.formats.layout import NamedColumns
from datamodules.core.formats.lines import numbered_lines
from datamodules.core.formats.reader import read_columns, read_records
from datamodules.core.module import CorpusDataModule, Split, Stage
from datamodules.core.options import Shapes, option
from datamodules.core.prepare.holdouts import choose_held_out, content_digests
from datamodules.core.prepare.steps import Step
from datamodules.core.sampling.randomness import derive_key, random_below, random_bits, sample_distinct
from datamodules.core.sources.download import Download
from datamodules.core.sources.files import RawFile
from datamodules.core.sources.variants import FileNames, Variant
from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.core.text.vocabulary import Vocabulary

__all__ = [
    "CorpusDataModule",
    "DataError",
    "Download",
    "FileNames",
    "NamedColumns",
    "Ragged",
    "RawFile",
    "Shapes",
    "Split",
    "Stage",
    "Statistics",
    "Step",
    "Store",
    "StoreWriter",
    "Variant",
    "Vocabulary",
    "bad_line",
    "choose_held_out",
    "content_digests",
    "derive_key",
    "numbered_lines",
    "option",
    "quote",
    "random_below",
    "random_bits",
    "read_columns",
    "read_records",
    "require_at_least",
    "require_names",
    "require_share",
    "sample_distinct",
]
