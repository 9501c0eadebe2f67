import warnings

import mpmath
import pytest

import mixpert


@pytest.fixture(autouse=True)
def _wide_settings(x64):
    """A constant that keeps only a float's digits fails any test that does not expect it."""
    with mpmath.workprec(400), warnings.catch_warnings():
        warnings.simplefilter("error", mixpert.ConstantWarning)
        yield
