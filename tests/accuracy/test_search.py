import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import exhaustive_case
from hypothesis import find, settings

import mixpert
from mixpert._arithmetic import floats, levels
from mixpert._engines.schemes import limbs, residues
from mixpert._proof import angle, overlap
from mixpert.accuracy import Reference, Subject, attack_mixpert, grade, search, strategies
from mixpert.accuracy.verdict import verdict

SHAPE = (4, 2, 256, 2)
QUICK = settings(max_examples=300, phases=["generate"])
slow = pytest.mark.slow


def rounded_once(a, b):
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(a.dtype)


def fixed_point(a, b):
    """24 bits under each line's largest value."""

    def rounded(x, axis):
        step = np.exp2(np.frexp(np.abs(x).max(axis, keepdims=True))[1] - 24.0)
        return np.round(x / step) * step

    return (rounded(a, 1) @ rounded(b, 0)).astype(a.dtype)


@pytest.mark.parametrize(
    ("strategy", "has_its_trait"),
    [
        (strategies.exponent_spread, lambda a, b: np.abs(a).max() > 2.0**40 * np.abs(a).min() > 0),
        (strategies.sparsity, lambda a, b: a.any() and b.any() and not (np.abs(a) @ np.abs(b)).any()),
        (strategies.cancellation, lambda a, b: (np.abs(rounded_once(a, b)) < 1e-6 * np.abs(a) @ np.abs(b)).all()),
        (strategies.worst_digits, lambda a, b: (np.abs(a) * 2**14 % 256 // 1 == 127).all()),
        (
            strategies.opposed_magnitudes,
            lambda a, b: (
                np.corrcoef(np.abs(a[0]) + 1e-9 * np.arange(32), np.abs(b[:, 0]) + 1e-9 * np.arange(32))[0, 1] < -0.999
            ),
        ),
        (strategies.subnormals, lambda a, b: np.abs(a).max() < 2.0**-130 < 2.0**-60 < np.abs(rounded_once(a, b)).max()),
        (strategies.range_ends, lambda a, b: np.isnan(a).any()),
    ],
)
def test_each_strategy_has_its_trait(strategy, has_its_trait):
    a, b = find(strategy((3, 32, 2)), lambda pair: has_its_trait(*pair), settings=QUICK)
    assert (a.shape, b.shape, a.dtype, b.dtype) == ((3, 32), (32, 2), np.float32, np.float32)


def test_long_sums_can_overflow_an_accumulator():
    a, b = find(strategies.long_inner(), lambda _: True, settings=QUICK)
    assert a.shape[1] == b.shape[0] > 2**31 // 128**2


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_a_sound_function_passes(dtype):
    def plain_sum(a, b):
        return (a[:, :, None] * b).sum(1)

    (finding,) = search(Subject.of_function(plain_sum), dtype, examples=240, shapes=[(4, 2, 5, 2)])
    assert finding.examples >= 240
    assert finding.violation is None
    assert 0 < finding.worst_ratio <= 1


def test_a_seed_repeats_a_search():
    runs = [search(Subject.of_function(rounded_once), examples=40, shapes=[(2, 5, 2)], seed=x) for x in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


def test_a_violation_is_shrunk_and_replays(tmp_path):
    subject = Subject.of_function(fixed_point, bound=1e-3)
    violation = search(subject, shapes=[(4, 3, 16, 3)], strategies=[strategies.exponent_spread])[0].violation
    assert violation.a.shape in ((1, 2), (1, 3))
    assert violation.replay() == violation.error_over_bound > 1

    violation.save(tmp_path / "case.npz")
    with np.load(tmp_path / "case.npz") as saved:
        assert Reference(**saved).compare(fixed_point(**saved)).violates(1e-3)
    printed = {"np": np, "jnp": jnp, "fixed_point": fixed_point}
    exec(str(violation), printed)
    np.testing.assert_array_equal(printed["a"], violation.a, strict=True)


def test_grades_tell_floating_point_from_fixed_point():
    good, bad = (grade(Subject.of_function(x, bound=1e-7), inner=64) for x in (rounded_once, fixed_point))
    assert (good.passes_blas, good.grade_a, good.violated) == (True, True, False)
    assert (bad.grade_a, bad.violated) == (False, True)
    assert 1e-8 < good.typical[1] < 2**-24
    assert list(good.ratios_by_size) == [16, 64]
    assert bad.errors_by_spread[0] < 1e-7 < 1e-2 < bad.errors_by_spread[48]


def drop_a_product(monkeypatch):
    recipe = limbs.LimbScheme.recipe

    def short_recipe(self, configs, *rest):
        return recipe(self, [mixpert.Limbs(x.a, x.b, products=x.products - 1) for x in configs], *rest)

    monkeypatch.setattr(limbs.LimbScheme, "recipe", short_recipe)


def truncate(monkeypatch):
    monkeypatch.setattr(floats, "nearest_integer", lambda x: x.astype(jnp.int32))


def understate_the_bound(monkeypatch):
    for scheme in (limbs, residues):
        monkeypatch.setattr(scheme, "error_of_product", lambda a, b, true=scheme.error_of_product: 0.25 * true(a, b))


def skip_the_proof(monkeypatch):
    """Every `|a| @ |b|` passes for huge."""
    monkeypatch.setattr(overlap, "rough_log2_below", lambda x: jnp.full(x.shape, 1 << 19, jnp.int32))


def narrow_the_angles(monkeypatch):
    """Each tangent passes for half of what it is."""
    monkeypatch.setattr(angle, "root_above", lambda level: level // 2 - levels.BINADE)


def plant_fault(monkeypatch, request, plant):
    # No program compiled with the fault may outlive it, and none compiled before may hide it.
    request.addfinalizer(jax.clear_caches)
    jax.clear_caches()
    plant(monkeypatch)
    monkeypatch.setattr("mixpert.accuracy.searching.shrink", lambda subject, a, b: (a, b))  # cropping compiles again


@slow
@pytest.mark.parametrize(
    ("plant", "options"),
    [
        (drop_a_product, {"config": mixpert.Limbs(2)}),
        (truncate, {"config": mixpert.Residues(4)}),
        (understate_the_bound, {"config": mixpert.Limbs(2)}),
        (skip_the_proof, {"config": mixpert.Limbs(2), "tol": 1e-3}),
        (truncate, {"config": mixpert.Limbs(2), "tol": 1e-3}),
        (understate_the_bound, {"config": mixpert.Residues(4), "tol": 1e-3}),
    ],
)
def test_planted_faults_are_caught(monkeypatch, request, plant, options):
    plant_fault(monkeypatch, request, plant)
    (finding,) = search(Subject.of_mixpert(**options), examples=1200, shapes=[SHAPE])
    assert finding.violation is not None
    assert finding.worst_ratio > 1


def aimed_at_the_angle_bound(dtype="float32", scheme="residues", examples=400):
    subject = Subject.of_mixpert(scheme=scheme, tol=1e-3)
    return search(subject, dtype, examples=examples, shapes=[SHAPE], strategies=[strategies.opposed_magnitudes])[0]


@pytest.mark.parametrize(
    ("dtype", "scheme"),
    [
        ("float32", "residues"),
        ("float32", "limbs"),
        exhaustive_case("complex64", "residues"),
    ],
)
@pytest.mark.slow
def test_the_angle_bound_holds_and_is_not_slack(dtype, scheme):
    finding = aimed_at_the_angle_bound(dtype, scheme)
    assert finding.violation is None, finding.violation
    assert finding.on_usual_way >= finding.examples / 4
    assert finding.usual_ratio >= 0.25


@pytest.mark.slow
def test_a_planted_fault_in_the_angle_bound_is_caught(monkeypatch, request):
    plant_fault(monkeypatch, request, narrow_the_angles)
    # The search ends at the fault, after about 800 examples. Which ones Hypothesis draws changes with the source.
    finding = aimed_at_the_angle_bound(examples=10_000)
    assert finding.violation is not None
    assert finding.usual_ratio > 1


@slow
def test_the_search_reaches_the_repair_of_large_matrices():
    pool = {"shapes": [strategies.LARGE_SHAPE], "strategies": [strategies.range_ends]}
    (finding,) = search(Subject.of_mixpert(), examples=20, **pool)
    assert finding.violation is None, finding.violation
    assert 0 < finding.on_int8 < finding.examples


@pytest.mark.slow
@pytest.mark.parametrize("config", [mixpert.Limbs(2), mixpert.Residues(4)])
def test_the_documented_bounds_hold_and_are_not_slack(config):
    (finding,) = search(Subject.of_mixpert(config=config), examples=400, shapes=[SHAPE])
    assert finding.violation is None
    assert finding.int8_ratio >= 0.25


@slow
@pytest.mark.parametrize(
    ("scheme", "dtype"),
    [
        exhaustive_case("limbs", "float32"),
        ("residues", "float32"),
        exhaustive_case("residues", "float64"),
        exhaustive_case("limbs", "complex64"),
    ],
)
def test_the_proven_bounds_hold_and_are_not_slack(scheme, dtype):
    """Together, the seeded minute of search. Its length is a count, so that every machine tries the same examples."""
    subject = Subject.of_mixpert(scheme=scheme, tol=1e-3)
    (finding,) = search(subject, dtype, examples=1000, shapes=[(8, 2, 256, 2)])
    assert finding.violation is None, finding.violation
    assert finding.on_int8 >= finding.examples / 2

    def inexact_answer(a, b):
        """Where no operand is rounded, the bound is the final rounding's alone. That would hide a slack one."""
        answer = subject.answer(a, b)
        return answer._replace(on_int8=answer.on_int8 & (answer.bound > 8 * np.finfo(dtype).eps))

    (finding,) = search(
        dataclasses.replace(subject, answer=inexact_answer), dtype, examples=1000, shapes=[(8, 2, 256, 2)]
    )
    assert finding.int8_ratio >= 0.25


def test_the_search_finds_a_second_rounding():
    twice = dataclasses.replace(Subject.of_function(rounded_once, 1e-6), rounds_correctly=True)
    [finding] = search(twice, examples=1000, shapes=[SHAPE], strategies=[strategies.ties])
    assert finding.violation


@slow
def test_a_campaign_adds_up_its_searches(monkeypatch):
    def stand_in(**options):
        return dataclasses.replace(Subject.of_function(rounded_once), name=str(options))

    monkeypatch.setattr(Subject, "of_mixpert", stand_in)
    monkeypatch.setattr(Subject, "of_words", lambda count, **options: stand_in(words=count, **options))
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    monkeypatch.setattr("mixpert.accuracy.contractions.is_kept", lambda example: True)
    found = attack_mixpert(100, ["float32"])
    assert found.einsums.examples >= 10
    assert found.examples == sum(x.examples for x in found.findings) >= 100
    assert {x.shape[2] for x in found.findings} == {7, 75, 90, 256, 300, 1024, 140_000}
    assert found.aimed >= 100 / 3
    assert len({x.subject for x in found.findings}) == 15
    assert not found.violated

    monkeypatch.setattr("mixpert.accuracy.contractions.is_kept", lambda example: False)
    monkeypatch.setattr("mixpert.accuracy.campaign._exact_searches", lambda *_: [])
    found = attack_mixpert(10, ["float32"], only_exact=True)
    assert found.violated
    assert "subscripts='ij,i->'" in verdict([found]).code
