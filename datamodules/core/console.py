"""Messages and progress bars, on rank 0 only."""

from lightning_utilities.core.rank_zero import rank_zero_only
from tqdm import tqdm

from datamodules.core.errors import printable


def say(message: str) -> None:
    from lightning.pytorch.utilities import rank_zero_info  # late, so that `cache` starts quickly

    rank_zero_info(printable(message))


def progress(label: str, total: int | None, done: int = 0, unit: str = "B", hidden: bool = False) -> tqdm:
    """A bar that appears on a terminal once the work has taken a second."""
    hidden |= getattr(rank_zero_only, "rank", 0) != 0
    return tqdm(
        desc=printable(label),
        total=total,
        initial=done,
        unit=unit,
        unit_scale=unit != "job",
        delay=1,
        leave=False,
        disable=hidden or None,
    )
