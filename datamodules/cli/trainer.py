"""The commands that need Lightning: our LightningCLI, `prepare` and `describe`."""

import argparse
import json
import logging
import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from jsonargparse import set_parsing_settings
from lightning.pytorch import LightningDataModule
from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from datamodules.cli.run_settings import RunSettings
from datamodules.cli.saved_config import SaveNewConfig
from datamodules.cli.users_code import reach_users_code
from datamodules.core.console import say
from datamodules.core.errors import DataError
from datamodules.core.module import CorpusDataModule
from datamodules.core.runtime.callbacks import ExactResume
from datamodules.core.runtime.predictions import PredictionWriter

set_parsing_settings(docstring_parse_attribute_docstrings=True)
_PARSER_NOISE = re.compile(
    r"Does not validate against|Subtypes:|Errors:|Expected a <class 'NoneType'>|Given value type"
    r"|Given value: (NestedArg|Namespace)"
)


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """The message, without the screens of usage or the parser's account of each type that it tried."""
        lines = (line.strip(" -") for line in message.splitlines())
        raise DataError(
            "\n".join(line for line in lines if line and not _PARSER_NOISE.match(line)) or message
        )


class _CLI(LightningCLI):
    def __init__(self, args: list[str]) -> None:
        self._args = args
        super().__init__(
            datamodule_class=LightningDataModule,
            subclass_mode_data=True,
            parser_class=_Parser,
            parser_kwargs={"prog": "datamodules"},
            save_config_callback=SaveNewConfig,
            save_config_kwargs={"overwrite": True},
        )

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Only the one in use, because each takes time to set up."""
        return {self._args[0]: LightningCLI.subcommands()[self._args[0]]}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--preset", type=str | None, help=argparse.SUPPRESS)
        parser.link_arguments("data.sizes", "model.init_args.sizes", apply_on="instantiate")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_args(self._args)

    def _parse_ckpt_path(self) -> None:
        """Lightning would let the checkpoint win over the flags. `expand` has put it before them."""

    def _instantiate_trainer(self, config: dict[str, Any], callbacks: list[Any]) -> Any:
        given = config["callbacks"] if isinstance(config["callbacks"], list) else [config["callbacks"]]
        if self.subcommand == "predict" and not getattr(self.model, "writes_predictions", False):
            writers = (PredictionWriter, BasePredictionWriter)
            if not any(isinstance(callback, writers) for callback in given):
                callbacks = [*callbacks, PredictionWriter()]
        if self.subcommand == "fit":
            parser = self._parser("fit")
            settings = json.loads(parser.dump(self.config["fit"], format="json", skip_none=False))
            callbacks = [*callbacks, RunSettings(settings)]
            if not any(isinstance(callback, ExactResume) for callback in given):
                seed = settings["seed_everything"]
                callbacks.append(ExactResume(None if seed is False else seed))
        return super()._instantiate_trainer(config, callbacks)


def run(command: str, flags: list[str]) -> None:
    try:
        reach_users_code()
        with _without_noise(command):
            if command in ("prepare", "describe"):
                _without_trainer(command, flags)
            else:
                _CLI([command, *flags])
    except Exception as error:
        if mistake := _users_mistake(error):
            raise DataError(mistake) from error
        raise


@contextmanager
def _without_noise(command: str) -> Iterator[None]:
    """Hide what Lightning says on every run about its dependencies, its products and unused callbacks."""

    def is_no_tip(record: logging.LogRecord) -> bool:
        return "Tip: For seamless cloud" not in str(record.msg)

    logger = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    logger.addFilter(is_no_tip)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Starting from v1\.9\.0, `tensorboardX`|.*LeafSpec")
            warnings.filterwarnings("ignore", category=DeprecationWarning, module="lightning")
            if command != "fit":
                warnings.filterwarnings("ignore", r".*callbacks: \['ExactResume'\]|The dirpath has changed")
            yield
    finally:
        logger.removeFilter(is_no_tip)


def _users_mistake(error: BaseException) -> str | None:
    """The message, if `error` comes from an option or a file. A fault in code keeps its traceback."""
    if isinstance(error, DataError | MisconfigurationException):
        return str(error)
    if isinstance(error.__cause__, DataError):
        return str(error.__cause__)
    if str(error).startswith("Error(s) in loading state_dict"):
        return (
            "The checkpoint's weights do not fit the model that these options and data give: "
            f"{str(error).splitlines()[1].strip()[:300]}\n"
            "Use the model options, files and vocabulary that it was trained with."
        )
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    checks_options = frame.f_globals["__name__"].startswith(("lightning.", "jsonargparse.", "torch.optim."))
    return (
        str(error).strip() if checks_options and isinstance(error, ValueError | ModuleNotFoundError) else None
    )


def _without_trainer(command: str, flags: list[str]) -> None:
    parser = _Parser(prog=f"datamodules {command}")
    if command == "describe":
        parser.add_argument("--plot", type=str | None, help="Draw lengths and frequencies in this PNG file.")
    parser.add_argument("-c", "--config", action="config", help="A file with a data section.")
    parser.add_lightning_class_args(CorpusDataModule, "data", subclass_mode=True)
    unused = ("model", "trainer", "optimizer", "lr_scheduler", "seed_everything", "ckpt_path", "weights_only")
    for key in (*unused, "preset"):  # so that a config for fit works here too
        parser.add_argument(f"--{key}", type=Any, help=argparse.SUPPRESS)
    config = parser.parse_args(flags)
    for key in unused:
        config.pop(key, None)
    data = parser.instantiate(config).data
    data.prepare_data()
    say(f"Ready in {data.cache / 'stores'}")
    if command == "describe":
        print(data.describe(config.plot))
