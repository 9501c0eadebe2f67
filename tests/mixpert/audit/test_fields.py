"""Each field of an audit, on programs whose answer is known by hand."""

import inspect
import math
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import mixpert

slow = pytest.mark.slow


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def logistic_map(x, turns):
    return lax.fori_loop(0, turns, lambda _, x: 3.75 * x * (1 - x), x)


def muller(x, y, turns):
    return lax.fori_loop(0, turns, lambda _, z: (z[1], 111 - (1130 - 3000 / z[0]) / z[1]), (x, y))[1]


def summary(events):
    return [(x.kind, x.text.rpartition("# ")[2]) for x in events]


def test_each_output_has_its_path_its_worst_entry_and_the_right_value():
    x = np.float32([[1, 2**-25], [2**-3, 0]])

    def f(x):
        return {"count": (x > 0).sum(), "name": "text", "logs": [2 * x, jnp.log(1 + x)]}

    report = mixpert.audit(f, x)
    assert list(report.outputs) == ["['logs'][0]", "['logs'][1]"]
    doubled, logs = report.outputs.values()
    assert (doubled.error, doubled.digits) == (0, math.inf)
    assert (logs.index, logs.value, logs.right_value) == ((0, 1), 0, pytest.approx(math.log1p(2**-25), rel=1e-15))
    assert report.error == logs.error == pytest.approx(2**-25 / math.log(2))
    assert report.digits == -math.log10(report.error)


@pytest.mark.parametrize("has_x64", [False, True])
def test_constants_are_the_floats_that_they_are_and_x64_is_left_alone(has_x64):
    def f(x, *, shift):
        return jnp.where(x > 0, 0.1, x) + (x - 0.1) * shift

    with jax.enable_x64(has_x64):
        report = mixpert.audit(f, np.float32(0.1), shift=1000)
        assert (report.error, report.outputs[""].right_value) == (0, float(np.float32(0.1)))
        assert jax.enable_x64.value == has_x64


def test_an_exact_subtraction_is_not_blamed_but_named_for_its_bits():
    def f(x):
        y = jnp.exp(x)
        difference = y - 1
        return difference * 4

    report = mixpert.audit(f, x := jnp.float32(2.0**-12))
    x.delete()  # as a donation does
    first = inspect.getsourcelines(f)[1]
    assert [(x.source, x.text, x.error) for x in report.lines] == [
        (f"{os.path.basename(__file__)}:{first + 1}", "y = jnp.exp(x)", pytest.approx(report.error)),
        (f"{os.path.basename(__file__)}:{first + 2}", "difference = y - 1", 0),
        (f"{os.path.basename(__file__)}:{first + 3}", "return difference * 4", 0),
    ]
    [own] = report.cancellations
    assert (own.text, own.bits) == ("difference = y - 1", pytest.approx(12, abs=0.3))
    assert report.attainable == pytest.approx(7.3, abs=0.2)


def test_a_difference_of_arguments_is_exact_but_ill_conditioned():
    report = mixpert.audit(lambda x, y: x - y, np.float32(1), np.float32(1 - 2**-20))
    assert (report.error, report.cancellations) == (0, [])
    assert report.attainable == pytest.approx(4 * math.log10(2), abs=0.4)


@slow
def test_a_helper_under_jit_and_a_function_of_jaxs_keep_their_own_lines():
    @jax.jit
    def helper(x):
        return 1 + x  # in the helper

    def f(x):
        small = jnp.linalg.norm(x)  # first
        large = jnp.linalg.norm(helper(x) - 1.5)  # second
        return small, large

    f(x := normal(5) / 1000)  # JAX now holds traces with other callers
    assert {x.text.rpartition("# ")[2] for x in mixpert.audit(f, x).lines} == {"first", "second", "in the helper"}
    assert mixpert.audit(jnp.var, x).lines[0].text.startswith("assert mixpert.audit(jnp.var, x)")


@slow
def test_events_come_in_the_order_of_time():
    def f(x):
        masked = jnp.exp(x - jnp.inf) + jnp.log(0 * x).clip(0)  # the reference has these too

        def turn(state, _):
            big, small = state
            big = big * 1e4  # late
            small = small * 1e-10  # early
            return (big, small), None

        big, small = lax.scan(turn, (x, x), length=12)[0]
        return masked + big * small  # product

    assert summary(mixpert.audit(f, 1.0).events) == [("underflow", "early"), ("overflow", "late"), ("nan", "product")]


@slow
def test_the_first_branch_is_found_where_later_ones_stand_before_it():
    def f(x):
        def turn(state):
            count, total, step = state
            step = jnp.where(step > 1.5, step, 1)  # follows
            total = total + x
            step = jnp.where((count == 7) & (total > 1), 2, step)  # leads
            return count + 1, total, step

        return lax.while_loop(lambda state: state[0] < 20, turn, (0, 1.0, 1.0))[2]

    assert summary(mixpert.audit(f, 1e-9).events) == [("branch", "leads")]


@slow
def test_a_function_of_integers_claims_no_digits_but_shows_its_branch():
    report = mixpert.audit(lambda x: jnp.argmax(jnp.exp(x)), np.float32([0, 1e-9]))
    assert math.isnan(report.digits)
    assert str(report).startswith("No digits are claimed: the function returns no floating-point value")
    assert [x.kind for x in report.events] == ["branch"]
    assert (report.outputs, report.lines, report.remedy) == ({}, [], None)


def harmonic_until_it_stalls(x):
    return lax.while_loop(lambda s: s[0] + x / s[1] > s[0], lambda s: (s[0] + x / s[1], s[1] + 1), (x, 1))[0]


@slow
@pytest.mark.parametrize(
    ("f", "args", "reason"),
    [
        (logistic_map, (0.3, 1000), "does not settle in 4 words"),
        (muller, (2.0, -4.0, 45), "does not settle in 4 words"),
        (muller, (2.0, -4.0, 300), "differ on the way"),
        (harmonic_until_it_stalls, (jnp.bfloat16(1),), "a while loop runs on"),
        (jnp.sqrt, (-1.0,), "has NaN"),
        (jnp.prod, (np.full(20, 1e-20, np.float32),), "underflow in the reference too"),
    ],
)
def test_no_digits_are_claimed_without_a_reference(f, args, reason):
    report = mixpert.audit(f, *args)
    assert not report.digits > 0
    assert math.isnan(report.error)
    assert math.isnan(report.attainable)
    assert reason in " ".join(str(report).split())


@slow
def test_an_overflow_of_float64_is_shown_though_the_reference_shares_it(x64):
    report = mixpert.audit(lambda x: jnp.exp(x) / jnp.exp(x).sum(), np.array([1000.0, 1001.0]))
    assert math.isnan(report.digits)
    assert [(x.kind, x.is_in_reference) for x in report.events] == [("overflow", True), ("nan", True)]


@pytest.mark.parametrize(
    ("f", "x", "kind"),
    [
        (lambda x: x / jnp.linalg.norm(x), [3e200, 4e200], "overflow"),
        pytest.param(lambda x: jnp.exp(x - 10) / (1 + jnp.exp(x)), [712.0], "overflow", marks=slow),
        pytest.param(lambda x: (jnp.sqrt(x @ x), x.max()), [3e-200, 4e-200], "underflow", marks=slow),
        pytest.param(lambda x: 1 + jnp.minimum(x * -x, 0) * 1e200 * 1e200, [3e-200], "underflow", marks=slow),
    ],
)
def test_a_result_that_the_reference_loses_to_its_range_too_is_not_called_exact(f, x, kind, x64):
    report = mixpert.audit(f, np.array(x))
    assert math.isnan(report.digits)
    assert [(x.kind, x.is_in_reference) for x in report.events] == [(kind, True)]


@slow
def test_an_overflow_and_an_underflow_that_do_no_harm_leave_the_digits(x64):
    assert mixpert.audit(lambda x: 1 / (1 + jnp.exp(x)), np.array([-900.0, 0.3, 900.0])).digits > 15


def cross_entropy(z, labels):
    p = 1 / (1 + jnp.exp(-z))
    return jnp.where(labels == 1, -jnp.log(p), -jnp.log(1 - p)).mean()


def masked_cross_entropy(z, labels):
    """Moving a label flips its two comparisons in opposite ways."""
    p = 1 / (1 + jnp.exp(-z))
    return -((labels == 1) * jnp.log(p) + (labels != 1) * jnp.log(1 - p)).mean()


HILBERT = np.float32(1 / (np.arange(6)[:, None] + np.arange(6) + 1))


@slow
@pytest.mark.parametrize(
    ("f", "args", "sentence"),
    [
        (cross_entropy, ([2, 15, -1], [1, 0, 0]), "The formula is unstable, and"),
        (masked_cross_entropy, ([2, 15, -1], [1, 0, 0]), "The formula is unstable, and"),
        (lambda x, n: x**n, ([-1.3, 2.1], 3), "about all that can be had"),
        (lambda x, y: (jnp.log(1 + x), y[0] - y[1]), (1e-6, [1.0000001, 1]), "The formula is unstable, and"),
        (
            lambda x: (jnp.tanh(x / 300).astype(jnp.bfloat16), jnp.mean(x * x) - jnp.mean(x) ** 2),
            (100 + normal(100),),
            "result[1] loses the most for its type, float32",
        ),
        (lambda s: s * jnp.linalg.solve(HILBERT, HILBERT.sum(1)), (1.1,), "ill-conditioned in arrays that it holds"),
        (jnp.exp, ([100, 1],), "outside the normal range of float32"),
        (lambda x: (jnp.argmax(x + 1e8), 2 * x), ([1, 2, 3],), "the outputs that are not floats may be wrong"),
    ],
    ids=["labels", "masks", "exponent", "two outputs", "two types", "closure", "range", "integers"],
)
def test_the_diagnosis(f, args, sentence):
    assert sentence in " ".join(str(mixpert.audit(f, *map(np.float32, args))).split())


@slow
def test_a_python_float_that_jit_rounds_is_named():
    assert "JAX has rounded" in str(mixpert.audit(lambda a, b: b - a, 1.7e9, 1.7e9 + 10))


@slow
def test_a_large_program_whose_references_are_zero_takes_four_words():
    report = mixpert.audit(lambda x: (1 - jnp.tanh(x)).mean(), np.full(1_500_000, 42, np.float32))
    assert report.outputs[""].right_value == pytest.approx(2 * math.exp(-84), abs=0)


@slow
def test_references_that_lose_the_same_digits_do_not_pass():
    def f(x):
        return (jnp.exp(x) - 1 - x - x * x / 2) / x**3 + 1  # 7/6, but 1 in one word and in two

    report = mixpert.audit(f, 2.0**-40)
    assert report.outputs[""].right_value == pytest.approx(7 / 6)


@slow
def test_an_output_that_should_be_zero_is_measured_against_the_others():
    def residual(x):
        return jnp.sin(x) ** 2 + jnp.cos(x) ** 2 - 1

    alone, beside = mixpert.audit(residual, x := normal(50)), mixpert.audit(lambda x: (residual(x), x * 0 + 2), x)
    assert alone.digits == -math.inf
    assert beside.error == abs(beside.outputs["[0]"].value) / 2 > 0
    assert "result[0] should be zero" in str(beside)
    assert 0.1 < alone.lines[0].error < 10


@slow
def test_a_tiny_output_is_not_taken_for_zero():
    report = mixpert.audit(lambda x: (jnp.exp(x) - 1 - x, x + 1), 1e-9)
    assert report.outputs["[0]"].right_value == pytest.approx(5e-19)
    assert report.digits < 0


@slow
@pytest.mark.parametrize(
    ("f", "shape", "dtype"),
    [
        (lambda a: jnp.linalg.eigh(a + a.T.conj()), (5, 5), np.complex64),
        (jnp.linalg.svd, (7, 4), np.float32),
        (jnp.linalg.eig, (5, 5), np.float32),
    ],
)
def test_a_choice_of_sign_or_order_is_no_error(f, shape, dtype):
    a = normal(*shape, 2) @ np.array([1, 1j]) if dtype == np.complex64 else normal(*shape)
    assert 5 < mixpert.audit(f, a.astype(dtype)).digits < 7.5


@slow
def test_emulate_is_the_remedy_where_products_are_to_blame():
    a, b = normal(4, 300), normal(300, 4)
    a, b = np.hstack([a * 1e4, a, a * -1e4]), np.vstack([b, b, b])
    report = mixpert.audit(lambda a, b: jnp.tanh(a @ b / 20), a, b)
    assert report.digits < 4
    assert report.remedy.call.startswith("mixpert.emulate(f")
    assert report.remedy.digits > max(report.attainable, report.digits + 0.5)


@slow
def test_the_remedy_has_the_digits_that_widen_gives_and_names_the_constants_it_reads(x64):
    def orbit(x):
        return lax.fori_loop(0, 100, lambda _, x: 3.9 * x * (1 - x), x)

    report = mixpert.audit(orbit, np.float32(0.3))
    assert report.remedy.call == "mixpert.widen(f, words=2)"
    found, right = (mixpert.widen(orbit, words)(np.float32(0.3)) for words in (2, 4))
    assert report.remedy.digits == pytest.approx(-math.log10(abs(float((found - right) / right))), abs=0.01)
    assert "reads constants such as 0.1" in str(report)


@slow
def test_a_late_field_is_of_the_arguments_as_they_were(capfd):
    def f(x):
        jax.debug.print("ran")
        return jnp.log(1 + x)

    report = mixpert.audit(f, x := np.full(3, 1e-5, np.float32), progress=False)
    x[:] = 1
    assert report.lines[0].error == pytest.approx(report.error, rel=0.01)
    jax.effects_barrier()
    assert capfd.readouterr().out == "ran\n"


@slow
def test_the_count_of_compilations_does_not_grow_with_the_lines():
    def compilations(lines):
        steps = "".join(f"    x = jnp.exp(x / {k + 3}) - 1\n" for k in range(lines))
        exec(compile(f"def f(x):\n{steps}    return x", "made.py", "exec"), scope := {"jnp": jnp})
        seen = []
        jax.monitoring.register_event_duration_secs_listener(listener := lambda name, *_, **__: seen.append(name))
        try:
            report = mixpert.audit(scope["f"], np.float32([1, 2]))
            report.to_json()
        finally:
            jax.monitoring.unregister_event_duration_listener(listener)
        assert len(report.lines) == lines
        return sum(name.endswith("jaxpr_to_mlir_module_duration") for name in seen)

    compilations(5)  # which compiles what all share
    assert 0 < compilations(9) == compilations(6) <= 10


def test_bad_input_gets_its_cause(x64):
    with pytest.raises(TypeError, match="Expected a function"):
        mixpert.audit(np.ones(3))
    with pytest.raises(TypeError, match="an argument is a wide number"):
        mixpert.audit(jnp.sin, mixpert.wide.asarray(1.0))
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda x: mixpert.audit(jnp.sin, x))(1.0)
    with pytest.raises(NotImplementedError, match=r"widen cannot run .*pure_callback.*test_fields\.py"):
        mixpert.audit(lambda x: jax.pure_callback(np.sin, x, x), np.ones(3))
