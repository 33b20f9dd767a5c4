"""The guarantees that one process can show, for every corpus."""

from datamodules.testing import Contract
from tests.contract.corpora import CASES


class TestContract(Contract):
    cases = CASES
