"""Runs the manual. `python` blocks run as they are, and commands run on generated files."""

import re
import shlex
from pathlib import Path

import pytest

from datamodules.cli import main
from tests.helpers import CHECKOUT, Tiny

PAGES = {page: page.read_text() for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]}


def blocks(language):
    return [
        block for text in PAGES.values() for block in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    ]


def commands():
    lines = (line for block in blocks("sh") for line in block.replace("\\\n", " ").splitlines())
    return sorted({shlex.join(shlex.split(line.partition("train.py")[2], True)) for line in lines} - {""})


@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: code.strip().splitlines()[-1][:40])
def test_python_blocks_run(code):
    exec(code, names := {})
    assert {"trainer", "batch"} & names.keys()


@pytest.mark.parametrize(
    "command", [line for line in commands() if "--data " in line or "--config c" in line]
)
def test_every_option_in_a_command_is_known(command, capsys, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT)
    flags = shlex.split(
        command.replace("my_package.MyModel", "tests.helpers.Probe").replace(
            "configs/", f"{CHECKOUT}/configs/"
        )
    )
    if flags[0] != "fit":  # only the Trainer's commands can print their options and stop
        flags = ["fit", *(flag for flag in flags[1:] if flag not in ("--plot", "lengths.png"))]
        flags += ["--model", "tests.helpers.Probe"]
    with pytest.raises(SystemExit, match="0"):
        main([*flags[: flags.index(">") if ">" in flags else None], "--print_config"])
    assert "DataModule" in capsys.readouterr().out


@pytest.mark.parametrize(
    "command", [line for line in commands() if "synthetic" in line or line.startswith("cache")]
)
def test_commands_that_need_no_corpus_run(command, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("DATAMODULES_CACHE", str(tmp_path))
    Tiny().store("train").folder.rename(tmp_path / "stores" / f"criteo-{'0' * 16}")
    main(shlex.split(command))
    assert " kB" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (page.parent / target).resolve() if target else page
        assert Path(path).exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", PAGES[path], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
