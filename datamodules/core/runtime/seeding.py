"""The one place that touches global random state. Loaders never do, outside their worker processes."""

import random

import numpy as np
import torch


def seed_globally(key: int) -> None:
    """Seed Python, NumPy and torch's CPU generator from a 64-bit key, quickly enough for every step."""
    random.seed(key)
    np.random.seed(key >> 32)
    torch.default_generator.manual_seed(key)
