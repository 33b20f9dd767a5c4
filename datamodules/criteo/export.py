"""Writes NVIDIA's split layout, with both of its files of sizes."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from datamodules.core.errors import DataError
from datamodules.core.storage.fitted import Saved, write_state
from datamodules.core.storage.store import whole_folder
from datamodules.criteo.batches import SplitRows
from datamodules.criteo.binaries import CAT_FILES, SIZE_KEYS, VOCABULARY_FILE, id_dtype, in_blocks
from datamodules.criteo.schema import DENSE, fold_ids


def export(folder: Path, splits: Mapping[str, SplitRows], sizes: Sequence[int], state: Saved) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise DataError(f"{folder} is not empty. Export to a new folder.")
    with whole_folder(folder) as partial:
        for name, split in splits.items():
            _write_split(partial / name, split, sizes)
        largest_ids = {key: size - 1 for key, size in zip(SIZE_KEYS, sizes, strict=True)}
        (partial / "model_size.json").write_text(json.dumps(largest_ids, indent=1))
        (partial / "feature_spec.yaml").write_text(yaml.safe_dump(_feature_spec(list(splits), sizes)))
        write_state(state, partial / VOCABULARY_FILE)


def _write_split(folder: Path, split: SplitRows, sizes: Sequence[int]) -> None:
    names = ["label.bin", "numerical.bin", *CAT_FILES]
    dtypes = [np.dtype(bool), np.dtype("<f2"), *map(id_dtype, sizes)]
    folder.mkdir()
    with ExitStack() as stack:
        files = [stack.enter_context((folder / name).open("wb")) for name in names]
        for _, (labels, dense, ids) in in_blocks(split.table, split.rows, f"exporting {folder.name}"):
            if split.fold:
                ids = fold_ids(ids, split.fold)
            for file, dtype, column in zip(files, dtypes, [labels, dense, *ids.T], strict=True):
                file.write(column.astype(dtype).data)


def _feature_spec(splits: Sequence[str], sizes: Sequence[int]) -> dict[str, Any]:
    numerical = [f"num_{number}" for number in range(len(DENSE))]
    features: dict[str, dict[str, Any]] = {"label": {"dtype": "bool"}}
    features |= {name: {"dtype": "float16"} for name in numerical}
    for name, size in zip(CAT_FILES, sizes, strict=True):
        features[name] = {"dtype": id_dtype(size).name, "cardinality": size}

    features_in_file = {"label.bin": ["label"], "numerical.bin": numerical}
    features_in_file |= {name: [name] for name in CAT_FILES}
    sources: dict[str, list[Any]] = {split: [] for split in splits}
    for split in splits:
        for file, own in features_in_file.items():
            sources[split].append(
                {"type": "split_binary", "features": list(own), "files": [f"{split}/{file}"]}
            )
    return {
        "channel_spec": {"label": ["label"], "numerical": list(numerical), "categorical": CAT_FILES},
        "feature_spec": features,
        "source_spec": sources,
        "metadata": {},
    }
