"""Hugging Face encoders that a checkpoint can rebuild with no network, cache or folder.

A model keeps its encoder's name and config in the hyperparameter `encoder_config`. Restoring passes that back
to the constructor, which then builds the layers alone and leaves their weights to the checkpoint.
"""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from datamodules import DataError
from datamodules.core.errors import quote
from datamodules.core.text.huggingface import load_pretrained
from datamodules.core.text.tokenizers import WORD

_NAMES_OF_CODE = ("auto_map", "attn_implementation", "experts_implementation")
"""Config entries that can point to code outside transformers."""


def build_encoder(name: str, tokenizer: str, saved: Mapping[str, Any] | None) -> tuple[Any, dict[str, Any]]:
    """An encoder that is ready to train, and the `encoder_config` that builds it again.

    Args:
        name: A Hugging Face name or folder.
        tokenizer: That of the data, whose ids the encoder must be able to read.
        saved: An earlier `encoder_config`. One of another name is passed over.
    """
    if saved is not None and str(saved.get("name")) == name:
        encoder = _encoder_part(_from_config(name, saved.get("config", {})))
        _PretrainedUnlessRestored(name, tokenizer).attach(encoder)
        return encoder, dict(saved)

    model = _load_by_name(name, tokenizer)
    plain_config = json.loads(model.config.to_json_string(use_diff=False))
    return _encoder_part(model), {"name": name, "config": _architecture_only(plain_config)}


def _load_by_name(name: str, tokenizer: str) -> Any:
    if not _reads_ids_of(name, tokenizer):
        raise DataError(
            f"The encoder {name} cannot read the ids of {tokenizer!r}. Pass --data.tokenizer {name}"
        )
    return load_pretrained("AutoModel", name)


def _reads_ids_of(name: str, tokenizer: str) -> bool:
    if tokenizer == name:
        return True
    if tokenizer == WORD:
        return False
    data_vocabulary = load_pretrained("AutoTokenizer", tokenizer).get_vocab()
    encoder_vocabulary = load_pretrained("AutoTokenizer", name).get_vocab()
    return data_vocabulary == encoder_vocabulary


def _from_config(name: str, plain_config: Mapping[str, Any]) -> Any:
    """A model with random weights, from the classes in transformers itself."""
    import transformers

    try:
        config = transformers.AutoConfig.for_model(**_architecture_only(plain_config))
        return transformers.AutoModel.from_config(config, trust_remote_code=False)
    except (TypeError, ValueError) as error:
        cause = str(error).strip().splitlines()[0][:200]
        raise DataError(f"Cannot build {quote(name, 200)} from its encoder_config: {cause}") from error


def _architecture_only(config: Mapping[str, Any]) -> dict[str, Any]:
    """Without private entries, and without those that name code, at any depth."""
    kept = {}
    for key, value in config.items():
        if str(key).startswith("_") or key in _NAMES_OF_CODE:
            continue
        kept[key] = _architecture_only(value) if isinstance(value, Mapping) else value
    return kept


def _encoder_part(model: Any) -> Any:
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    pooler = getattr(encoder, "pooler", None)
    if pooler is not None:
        pooler.requires_grad_(False)  # we do not use it, and DDP waits for every gradient
    return encoder.float().train()


class _PretrainedUnlessRestored:
    """Hooks that keep the random weights of an encoder built from a config from being run or saved.

    `Classifier(**old.hparams)` has an `encoder_config`, yet no checkpoint follows. Such an encoder gets its
    pretrained weights at its first use.
    """

    def __init__(self, name: str, tokenizer: str) -> None:
        self.name = name
        self.tokenizer = tokenizer
        self.has_weights = False

    def attach(self, encoder: nn.Module) -> None:
        encoder.register_load_state_dict_pre_hook(self.before_loading)
        encoder.register_state_dict_pre_hook(self.before_use)
        encoder.register_forward_pre_hook(self.before_use)

    def before_loading(self, encoder: nn.Module, state_dict: Mapping[str, Any], prefix: str, *_: Any) -> None:
        if all(prefix + name in state_dict for name, _weight in encoder.named_parameters()):
            self.has_weights = True
        else:
            self.before_use(encoder)

    def before_use(self, encoder: nn.Module, *_: Any) -> None:
        if self.has_weights:
            return
        with torch.random.fork_rng(devices=[]):  # this may run inside a seeded training step
            pretrained = _encoder_part(_load_by_name(self.name, self.tokenizer))
        encoder.load_state_dict(pretrained.state_dict())
