"""Installs the project in a new environment, from a wheel and then from a git URL, and uses it.

`make install-check` runs this. It takes minutes, so pytest does not collect it.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PRESETS = sorted(path.stem for path in (CHECKOUT / "configs").glob("*.yaml"))
SHORT = ["--data.variant", "synthetic", "--trainer.max_steps=2", "--trainer.limit_val_batches=1"]
SHORT += ["--trainer.log_every_n_steps=1", "--trainer.accelerator=cpu"]
# Each start costs seconds of imports, so one process calls the installed command's function for every preset.
EVERY_PRESET = f"""
import datamodules, importlib.metadata, pathlib, sys
package = pathlib.Path(datamodules.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists(), package
(command,) = importlib.metadata.entry_points(group="console_scripts", name="datamodules")
for name in {PRESETS}:
    command.load()(["fit", "--data", name, *{SHORT}])
"""
OWN_MODEL = """
import lightning, torch

class Mine(lightning.LightningModule):
    def __init__(self, sizes: dict):
        super().__init__()
        self.layer = torch.nn.Linear(sizes["dense"], 1)

    def training_step(self, batch):
        print("my own model")
        return self.layer(batch.dense).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)
"""
OWN_SCRIPT = """
from datamodules.cli import main
from models.metrics import WHOSE
assert WHOSE == "mine"
main()
"""


def run(*command, cwd):
    command = list(map(str, command))
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["DATAMODULES_CACHE"] = str(Path(cwd, "cache"))
    done = subprocess.run(
        command,
        cwd=cwd,
        env=variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=1800,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}"
    return done.stdout


def check_presets(scripts, folder):
    folder.mkdir()
    assert all(f"{name}: " in run(scripts / "datamodules", "list", cwd=folder) for name in PRESETS)
    output = run(scripts / "datamodules", "fit", "--data", "mind", *SHORT, cwd=folder)
    output += run(scripts / "python", "-c", EVERY_PRESET, cwd=folder)
    assert len(list(folder.glob("lightning_logs/*/checkpoints/*.ckpt"))) == len(PRESETS) + 1
    assert "site-packages" not in output, f"There is a warning:\n{output}"


def check_users_project(scripts, folder):
    """Its `models` has a file with a common name, first without and then with an `__init__.py`."""
    (folder / "models").mkdir(parents=True)
    (folder / "models" / "mine.py").write_text(OWN_MODEL)
    (folder / "models" / "metrics.py").write_text("WHOSE = 'mine'")
    (folder / "train.py").write_text(OWN_SCRIPT)
    for _ in range(2):
        for command in ([scripts / "python", "train.py"], [scripts / "datamodules"]):
            fit = [*command, "fit", "--data", "criteo", *SHORT]
            assert "my own model" in run(*fit, "--model", "models.mine.Mine", cwd=folder)
            assert "bottom" in run(*fit, cwd=folder)  # a layer of our DLRM, in the summary
        (folder / "models" / "__init__.py").touch()


def main(folder):
    scripts = folder / "environment" / "bin"
    install = [scripts / "pip", "install", "--constraint", CHECKOUT / "constraints.txt"]
    run(sys.executable, "-m", "venv", scripts.parent, cwd=folder)
    run(scripts / "pip", "wheel", "--no-deps", CHECKOUT, cwd=folder)
    run(*install, *folder.glob("*.whl"), cwd=folder)
    check_presets(scripts, folder / "wheel")
    check_users_project(scripts, folder / "project")
    print("The wheel works.", flush=True)

    # A repository of the working tree, so that changes count before they are committed.
    git = [
        "git",
        "-c",
        "user.name=check",
        "-c",
        "user.email=check@localhost",
        "--git-dir",
        folder / "repository",
    ]
    run("git", "init", "--bare", folder / "repository", cwd=folder)
    run(*git, "--work-tree", CHECKOUT, "add", "--all", cwd=folder)
    run(*git, "--work-tree", CHECKOUT, "commit", "--message", "check", cwd=folder)
    run(scripts / "pip", "uninstall", "--yes", "datamodules", cwd=folder)
    run(*install, f"git+{(folder / 'repository').as_uri()}", cwd=folder)
    check_presets(scripts, folder / "git")
    print("The git URL works.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
