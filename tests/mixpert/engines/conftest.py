import pytest
from checks import check_promise
from fixed_product import FIXED, A, B


@pytest.fixture(scope="module")
def expected():
    """The fixed product on `xla`, checked against the reference."""
    return check_promise(A, B, backend="xla", **FIXED)[0]
