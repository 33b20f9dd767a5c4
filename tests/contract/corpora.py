"""Every corpus and layout that the contract suite covers. A new one joins with a line in CASES."""

from datamodules import (
    CriteoDataModule,
    DialogDataModule,
    LanguageModelDataModule,
    MindDataModule,
    TableDataModule,
)
from datamodules.testing import Case
from examples.new_corpus import TaggingDataModule
from tests.criteo import files as criteo
from tests.dialog import files as dialog
from tests.examples import tagging
from tests.lm import files as lm
from tests.mind import files as mind
from tests.table import files as table


def scored_tokens(batch):
    return batch.targets[batch.targets >= 0].tolist()


CASES = {
    "mind": Case(MindDataModule, mind.write_generated, rows=mind.rows),
    "mind-everything": Case(MindDataModule, mind.write_generated, mind.EVERYTHING, mind.rows),
    "criteo": Case(CriteoDataModule, criteo.write_generated),
    "criteo-windows": Case(
        CriteoDataModule, criteo.write_generated, {"shuffle_window": 16, "columns": ["I2", "C5"]}
    ),
    "lm-contiguous": Case(
        LanguageModelDataModule, lm.write_generated, {"context_length": 2}, stream_items=scored_tokens
    ),
    "lm-shuffled": Case(
        LanguageModelDataModule, lm.write_generated, {"layout": "shuffled", "document_ids": True}
    ),
    "lm-sentences": Case(
        LanguageModelDataModule, lm.write_generated, {"layout": "sentences"}, stream_items=scored_tokens
    ),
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
