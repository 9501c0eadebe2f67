"""A share of one back end's tests, with an item for each."""

import sys
from collections.abc import Sequence

import pytest

from mixpert._engines.backends.catalog import KERNEL_NAMES

from ..process import ROOT
from ..worker import Journal


def run(journal: Journal, backend: str, selection: Sequence[str], shard: tuple[int, int]) -> None:
    # A kernel's fault leaves the process with no usable GPU, so a failure ends it and a new one runs the rest.
    options = ["--exitfirst", "-qq", "--tb=short", "--capture=no", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    # Other files may import packages that this machine lacks.
    paths = [str(x) for x in sorted(ROOT.glob("tests/*/**/test_*.py")) if b"mark.gpu" in x.read_bytes()]
    status = pytest.main([*options, *selection, *paths], plugins=[_Recorder(journal, backend, shard)])
    sys.exit(0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else status)


def _backend_of(item: pytest.Item) -> str:
    """By the parameters alone, since "pallas" is in the names of folders too."""
    return next((name for name in KERNEL_NAMES if name in item.name.partition("[")[2]), "xla")


class _Recorder:
    def __init__(self, journal: Journal, backend: str, shard: tuple[int, int]) -> None:
        self._journal, self._backend, self._shard = journal, backend, shard
        self._reports: list[pytest.TestReport] = []

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        own = [x for x in items if _backend_of(x) == self._backend]
        if not own:
            raise pytest.UsageError(f"No test is for {self._backend}.")
        index, count = self._shard
        items[:] = [x for x in own[index::count] if x.nodeid not in self._journal.earlier]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._reports = []
        self._journal.begin(nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        worst = max(self._reports, key=lambda x: (x.failed, x.skipped))
        self._journal.record(nodeid, worst.outcome, backend=self._backend, detail=worst.longreprtext or None)
