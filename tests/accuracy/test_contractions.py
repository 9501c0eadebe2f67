"""The search over `einsum`'s forms."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest

from mixpert.accuracy import contractions
from mixpert.accuracy.contractions import CALLS, FORMS, EinsumCall, attack_einsum, terms_by_entry


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.subscripts)
def test_the_reference_lists_numpys_terms(form):
    a, b = (np.random.default_rng(0).integers(-99, 99, shape) for shape in form[1:])
    expected = dict(np.ndenumerate(np.einsum(form.subscripts, a, b)))
    assert {entry: sum(a[i] * b[j] for i, j in terms) for entry, terms in terms_by_entry(form).items()} == expected


@pytest.mark.parametrize("tol", [0, None])
def test_sums_in_floats_are_found_out(tol, monkeypatch):
    monkeypatch.setattr(contractions, "_compiled", lambda call: functools.partial(jnp.einsum, call.form.subscripts))
    assert attack_einsum(60, [EinsumCall(FORMS[0], tol=tol)]).violations > 0


@pytest.mark.parametrize(
    "call",
    [
        x if x == EinsumCall(FORMS[4], tol=0, is_emulated=True) else pytest.param(x, marks=[pytest.mark.exhaustive])
        for x in CALLS
    ],
    ids=lambda call: "-".join(map(str, (call.form.subscripts, *call[1:]))),
)
def test_einsum_keeps_the_promise(call):
    tally = attack_einsum(60, [call])
    assert (tally.examples, tally.first) == (60, None)
