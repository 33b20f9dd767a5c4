"""The fitted state in checkpoints and in the files of `save_fitted`.

The fitted state is a small store: whatever was learnt from the training records. Its arrays named
`vocabulary.*` give ids their meaning. Saved, it is plain values and tensors, which `weights_only` loads.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import fsspec
import numpy as np
import torch

from datamodules.core.errors import DataError, without_credentials
from datamodules.core.storage.store import FORMAT, Store, StoredArray, digest_of

Saved = Mapping[str, Any]
"""A DataModule's `state_dict`."""


def vocabulary_digest(fitted: Store) -> str:
    """Equal for two fitted states only if every id means the same in both."""
    return _digest_of_all(fitted.group("vocabulary").digests())


def _digest_of_all(vocabularies: Mapping[str, str] | None) -> str:
    """It starts with a letter, as YAML would read some hex strings as numbers."""
    return f"v{digest_of(vocabularies)}"


def pack(fitted: Store) -> dict[str, Any]:
    arrays = {}
    for name, array in fitted.arrays.items():
        data = array.load().reshape(-1).view(np.uint8)
        arrays[name] = {
            "dtype": array.dtype,
            "shape": list(array.shape),
            "digest": array.digest,
            "data": torch.from_numpy(data.copy()),
        }
    return {"format": FORMAT, "meta": fitted.meta, "arrays": arrays}


def unpack(saved: Saved) -> Store:
    if saved["format"] > FORMAT:
        raise DataError(
            f"The fitted state has format {saved['format']!r}, and this release reads {FORMAT}. "
            "Upgrade datamodules."
        )
    arrays = {}
    for name, entry in saved["arrays"].items():
        data = entry["data"].cpu().numpy().tobytes()  # a copy, as the checkpoint's file may be replaced
        values = np.frombuffer(data, entry["dtype"]).reshape(entry["shape"])
        arrays[name] = StoredArray(entry["dtype"], values.shape, entry["digest"], values)
        if not arrays[name].is_intact():
            raise DataError(f"The saved fitted state is damaged: its array {name} has changed.")
    return Store(dict(saved["meta"]), arrays)


class SavedState(NamedTuple):
    """A DataModule's state in a checkpoint, ready for use."""

    class_path: str
    options: Mapping[str, Any]
    """The values that it was saved with."""
    fitted: Store | None
    """None in format 1, which has only the digests below."""
    corpus: str | None = None
    files_chosen: str | None = None
    """A digest of the options that named the training files."""
    vocabularies: Mapping[str, str] | None = None
    training_digest: str | None = None

    @classmethod
    def of(cls, state: Saved, checkpoint: Saved) -> "SavedState":
        if "arrays" in state:
            return cls(
                state["class_path"], state["options"], unpack(state), state["corpus"], state["files_chosen"]
            )
        fit_loop = checkpoint.get("loops", {}).get("fit_loop", {})
        loaders = fit_loop.get("state_dict", {}).get("combined_loader") or [{}]
        return cls(
            class_path=state["class_path"],
            options=checkpoint.get("datamodule_hyper_parameters", {}),
            fitted=None,
            vocabularies=state["vocabularies"],
            training_digest=loaders[0].get("plan", {}).get("the training data's digest"),
        )

    @property
    def vocabulary_digest(self) -> str:
        return vocabulary_digest(self.fitted) if self.fitted else _digest_of_all(self.vocabularies)


def states_in(checkpoint: Saved) -> list[SavedState]:
    """Lightning keeps a DataModule's state under the name of its class."""
    return [SavedState.of(state, checkpoint) for state in checkpoint.values() if is_saved_state(state)]


def is_saved_state(value: Any) -> bool:
    return (
        isinstance(value, dict) and "class_path" in value and ("arrays" in value or "vocabularies" in value)
    )


def is_same_state(first: Saved, second: Saved) -> bool:
    """Whether two results of `pack` have learnt the same."""

    def content(saved: Saved) -> Any:
        return saved["meta"], {name: array["digest"] for name, array in saved["arrays"].items()}

    return content(first) == content(second)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """A checkpoint, or a file of `save_fitted`. The tensors of a local file are read only when used."""
    shown = without_credentials(str(path))
    try:
        if "://" not in str(path):
            return dict(torch.load(Path(path).expanduser(), map_location="cpu", weights_only=True, mmap=True))
        with fsspec.open(str(path)) as file:
            return dict(torch.load(file, map_location="cpu", weights_only=True))
    except FileNotFoundError:
        raise DataError(f"There is no checkpoint at {shown}.") from None
    except Exception as error:
        cause = without_credentials(str(error)).strip().split("\n")[0][:200]
        raise DataError(f"{shown} is not a checkpoint that can be read safely: {cause}") from None


def write_state(saved: Saved, path: str | Path) -> None:
    """Write a file that `read_checkpoint` reads. It replaces only another file of its own kind."""
    filesystem, inner_path = fsspec.core.url_to_fs(str(path))
    shown = without_credentials(str(path))
    if filesystem.exists(inner_path) and not _holds_only_a_state(path):
        raise DataError(f"{shown} exists, and is not a saved fitted state. Choose another name.")
    try:
        with fsspec.open(str(path), "wb") as file:
            torch.save({"fitted": dict(saved)}, file)
    except OSError as error:
        raise DataError(f"Could not write {shown}: {error.strerror}.") from None


def _holds_only_a_state(path: str | Path) -> bool:
    try:
        return list(read_checkpoint(path)) == ["fitted"]
    except DataError:
        return False
