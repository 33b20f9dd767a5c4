"""The contract suite, which shows that a corpus keeps the guarantees. It needs pytest."""

import pytest

pytest.register_assert_rewrite("datamodules.testing.contract")

from datamodules.testing.case import Case  # noqa: E402
from datamodules.testing.contract import Contract  # noqa: E402

__all__ = ["Case", "Contract"]
