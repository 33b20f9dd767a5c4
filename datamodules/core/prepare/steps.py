"""The steps that a corpus supplies for preparing, and what each step is given to work with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from datamodules.core.errors import DataError
from datamodules.core.formats.transforms import Transform
from datamodules.core.prepare.jobs import Workers
from datamodules.core.prepare.parts import Scratch
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.core.text.tokenizers import Tokenizer


def _nothing(name: str) -> list[Any]:
    return []


@dataclass(frozen=True, kw_only=True)
class Step:
    """The preparation of one split."""

    split: str
    load_tokenizer: Callable[[], Tokenizer]
    scratch: Scratch = field(default_factory=Scratch)
    workers: Workers = field(default_factory=Workers)
    report: dict[str, int] = field(default_factory=dict)
    shared: dict[str, Any] = field(default_factory=dict)
    """For whatever the splits of one run can use of each other's work."""
    files: Callable[[str], list[Any]] = _nothing
    """The sources of a split or a side file. Only for those that the corpus names as inputs."""
    records: Callable[[str], Any] = _nothing
    """What `read_split` gives for another split. Only for those that `other_inputs` names."""

    @property
    def tokenizer(self) -> Tokenizer:
        return self.load_tokenizer()

    def count(self, what: str, number: int | np.integer) -> None:
        """Add to the report of what was left out or is unknown."""
        if number:
            self.report[what] = self.report.get(what, 0) + int(number)


class PreparingSteps(ABC):
    """Files are read as records. The training records give the fitted state, with which any are encoded."""

    reader_version: ClassVar[int] = 1
    """Raise this whenever the same files would give another store. The stores are then built again."""
    reads_splits_at_once: ClassVar[bool] = False
    """Whether `read_split` may run for two splits at the same time."""
    hold_out_may_overlap: ClassVar[bool] = False
    """Whether `count_shared` is to look at a hold-out too, and not only at files of its own."""

    @abstractmethod
    def read_split(self, sources: Sequence[Any], step: Step) -> Any:
        """A split's records, in any form that the next steps take. They depend on nothing that is learnt."""

    @abstractmethod
    def fit_state(self, records: Any, writer: StoreWriter, step: Step) -> None:
        """Learn from training records: save vocabularies, and put what a model needs in `meta["sizes"]`."""

    @abstractmethod
    def encode_split(self, records: Any, fitted: Store, writer: StoreWriter, step: Step) -> None:
        """Write one split's arrays. Set `meta["unlabelled"]` if they cannot be scored."""

    def held_out_splits(self, sources: Mapping[str, Sequence[Any]]) -> list[str]:
        """The splits to take from the training records, given those that have files of their own."""
        if "val" not in sources:
            raise DataError(
                "There is nothing to validate on. Name a validation file with val (--data.val FILE)."
            )
        return []

    def hold_out(self, records: Any, splits: Sequence[str], step: Step) -> dict[str, Any]:
        """Share the records of the training files among `train` and `splits`, which may be none."""
        return {"train": records}

    def other_inputs(self, split: str) -> list[str]:
        """The splits and side files, beside its own files, that a split's store depends on."""
        return []

    def fitting_inputs(self) -> list[str]:
        """The side files that only `fit_state` reads."""
        return []

    def transform_for(self, split: str) -> Transform | None:
        """The user's function, if one is to run on this split's rows before they are read."""
        return None

    def count_shared(self, training: Store, held_out: Store) -> int:
        """How many rows of a given validation or test file are also in training."""
        return 0
