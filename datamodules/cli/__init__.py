"""The command line. `train.py` and the `datamodules` command only call `main`."""

import gc
import sys
from collections.abc import Sequence
from contextlib import suppress

from datamodules.cli import presets
from datamodules.core.errors import DataError, printable, unknown

COMMANDS = {
    "fit": "train a model",
    "validate": "score the validation split",
    "test": "score the test split",
    "predict": "write predictions to a file",
    "prepare": "download and preprocess a corpus, and stop",
    "describe": "show a corpus's figures and a batch; --plot FILE.png draws its distributions",
    "cache": "list the prepared stores; --remove NAME removes some",
    "list": "show the presets, with their sizes and licences",
}
_PRINTING_COMMANDS = ("list", "cache", "describe")
_USAGE = """usage: datamodules COMMAND [--data PRESET] [--data.OPTION VALUE] [--model.OPTION VALUE] [...]

{commands}

  datamodules fit --data mind --data.variant synthetic    train on generated files
  datamodules fit --data mind --trainer.devices 2         train with DDP
  datamodules test --ckpt_path FILE                       the checkpoint knows its data and model
  datamodules fit --data.help mind                        a corpus's options
  datamodules fit --help                                  all other options"""


def main(args: Sequence[str] | None = None) -> None:
    if args is None:
        args = sys.argv[1:]
    try:
        _run(list(args))
    except DataError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        raise SystemExit(1) from None


def _run(args: list[str]) -> None:
    if not args or args[0] in ("-h", "--help"):
        lines = [f"  {name:<10}{summary}" for name, summary in COMMANDS.items()]
        print(_USAGE.format(commands="\n".join(lines)))
        raise SystemExit(0 if args else 2)
    command, *flags = args
    if command not in COMMANDS:
        raise unknown("command", command, COMMANDS)
    if command in _PRINTING_COMMANDS:
        with suppress(BrokenPipeError):  # as in `list | head`
            _run_command(command, flags)
    else:
        _run_command(command, flags)


def _run_command(command: str, flags: list[str]) -> None:
    if command == "list":
        print(presets.describe_all())
    elif command == "cache":
        from datamodules.cli import cache

        cache.run(flags)
    else:
        _run_with_lightning(command, flags)


def _run_with_lightning(command: str, flags: list[str]) -> None:
    # These imports take seconds, so they wait until the cheap mistakes have been caught.
    gc.disable()  # they leave no garbage, and looking for it takes a quarter of their time
    try:
        from datamodules.cli.arguments import expand

        flags = expand(command, flags)
        first_import = "datamodules.cli.trainer" not in sys.modules
        from datamodules.cli import trainer

        if first_import:
            gc.freeze()  # later collections pass over all that the imports made
    finally:
        gc.enable()
    trainer.run(command, flags)
