"""Every corpus and layout that the contract suite covers. A new one joins with a line in CASES."""

from collections.abc import Callable
from dataclasses import dataclass, field

from datamodules import (
    CriteoDataModule,
    DialogDataModule,
    LanguageModelDataModule,
    MindDataModule,
    TableDataModule,
)
from examples.new_corpus import TaggingDataModule
from tests.criteo import files as criteo
from tests.dialog import files as dialog
from tests.examples import tagging
from tests.lm import files as lm
from tests.mind import files as mind
from tests.table import files as table


def plain_rows(batch):
    """Each row's values, for batches whose tensors all have one row per example."""
    columns = [column.tolist() for column in batch if column is not None]
    return list(zip(*columns, strict=True))


@dataclass(frozen=True)
class Case:
    module: type
    write: Callable
    """write(folder, held_out) writes small raw files, and returns the options that read them.

    Another `held_out` number changes the evaluation splits and leaves the training split as it is.
    """
    options: dict = field(default_factory=dict)
    rows: Callable = plain_rows
    """A batch's rows, in a form that does not depend on the rest of the batch."""
    fixed_size: bool = True
    """Whether 1 x 8 and 2 x 4 give the same global batches."""
    streams: bool = False
    """Whether rows continue from batch to batch, so that their content depends on their number."""

    def build(self, folder, held_out=0, **options):
        return self.module(**(self.write(folder, held_out) | {"batch_size": 8} | self.options | options))


CASES = {
    "mind": Case(MindDataModule, mind.write_generated, rows=mind.rows),
    "mind-everything": Case(MindDataModule, mind.write_generated, mind.EVERYTHING, mind.rows),
    "criteo": Case(CriteoDataModule, criteo.write_generated),
    "criteo-windows": Case(
        CriteoDataModule, criteo.write_generated, {"shuffle_window": 16, "columns": ["I2", "C5"]}
    ),
    "lm-contiguous": Case(LanguageModelDataModule, lm.write_generated, {"context_length": 2}, streams=True),
    "lm-shuffled": Case(
        LanguageModelDataModule, lm.write_generated, {"layout": "shuffled", "document_ids": True}
    ),
    "lm-sentences": Case(LanguageModelDataModule, lm.write_generated, {"layout": "sentences"}, streams=True),
    "dialog-hierarchical": Case(DialogDataModule, dialog.write_generated, {"max_turns": 4}, dialog.rows),
    "dialog-flat": Case(
        DialogDataModule,
        dialog.write_generated,
        {"layout": "flat", "separate_vocabularies": True},
        dialog.rows,
    ),
    "dialog-graph": Case(DialogDataModule, dialog.write_generated, {"layout": "graph"}, dialog.rows),
    "table": Case(TableDataModule, table.write_generated, rows=table.rows),
    "table-max-tokens": Case(
        TableDataModule, table.write_generated, {"max_tokens": 60}, table.rows, fixed_size=False
    ),
    "example": Case(TaggingDataModule, tagging.write_generated, rows=tagging.rows),
}
