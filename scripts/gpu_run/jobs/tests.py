"""A share of one back end's tests, with an item for each."""

import sys
from collections.abc import Sequence

import pytest

from ..worker import Journal

_PATHS = ("tests/mixpert/engines/test_backends.py", "tests/pallas_kernels")


def run(journal: Journal, backend: str, selection: Sequence[str], shard: tuple[int, int]) -> None:
    # A kernel's fault leaves the process with no usable GPU, so a failure ends it and a new one runs the rest.
    options = ["--exitfirst", "-qq", "--tb=short", "--capture=no", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    status = pytest.main([*options, *selection, *_PATHS], plugins=[_Recorder(journal, backend, shard)])
    sys.exit(0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else status)


class _Recorder:
    def __init__(self, journal: Journal, backend: str, shard: tuple[int, int]) -> None:
        self._journal, self._backend, self._shard = journal, backend, shard
        self._reports: list[pytest.TestReport] = []

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # By the parameters alone, since "pallas" and "xla" are in the names of folders and tests too.
        own = [x for x in items if self._backend in x.name.partition("[")[2]]
        if not own:
            raise pytest.UsageError(f"No test has {self._backend} among its parameters.")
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
