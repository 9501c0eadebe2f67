"""A share of the checks of `mixpert autotune`, with an item for each."""

from mixpert._jax.lowering import own_settings
from mixpert._options import BackendName
from mixpert._tools.autotune.checks import Check, differences, digests_of

from ..worker import Journal


@own_settings()
def run(journal: Journal, backend: BackendName, checks: list[list[str]]) -> None:
    for check in (Check(*x) for x in checks):
        if str(check) not in journal.earlier:
            journal.begin(None)
            expected = digests_of(check, "xla")
            journal.begin(str(check))
            found = differences(digests_of(check, backend), expected)
            journal.record(str(check), "differs" if found else "matches", backend=backend, detail=found or None)
