"""What must hold of every kernel that any way can launch, in any type and count of words."""

import contextlib
import dataclasses
import functools
import itertools
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import pytest
from checks import sweep
from jax import lax

from mixpert._engines.backends.catalog import kernel_backend, obstacle
from mixpert._engines.backends.interface import without_inner_jit
from mixpert._engines.backends.pallas import PallasBackend
from mixpert._engines.schemes import Residues
from mixpert._jax.lowering import own_settings
from mixpert._tools.autotune import checks
from mixpert._tools.autotune.checks import CHECKS, Check
from mixpert._tools.bench.programs import WithOutcome
from mixpert.pallas_kernels.cards import H100
from mixpert.pallas_kernels.jobs import Arguments, MeasureJob, PackJob, ProductJob, RebuildJob
from mixpert.pallas_kernels.layout import Tiled

pytestmark = [pytest.mark.slow, pytest.mark.kernels]
needs_mosaic = pytest.mark.skipif(obstacle("mosaic", H100) is not None, reason=str(obstacle("mosaic", H100)))

TYPES = ("bfloat16", "float16", "float32", "float64", "complex64", "complex128")
STAGES = {MeasureJob: "run_measure", PackJob: "run_pack", ProductJob: "run_product", RebuildJob: "run_rebuild"}


class Kernel(NamedTuple):
    """All that sets one kernel's code apart from another's, but for sizes, counts and constants."""

    stage: str
    form: tuple
    operations: frozenset


def kernel_of(job):
    if isinstance(job, ProductJob):
        function, scalars, form = job.finish, job.scalars, (job.rounds is None,)
    else:
        arguments = job.arguments
        form = (arguments.stack.dtype.name, bool(arguments.row_data), bool(arguments.column_data))
        if isinstance(job, MeasureJob):
            function, scalars, form = job.terms, arguments.scalars, (*form, job.axis, len(arguments.stack))
        elif isinstance(job, PackJob):
            function, scalars, form = job.encode, job.scalars, (*form, job.transposed, job.rounds is None)
        else:
            function, scalars, form = job.finish, arguments.scalars, (*form, arguments.constants is None)
    equations = jax.make_jaxpr(without_inner_jit(function))(*scalars).eqns
    types = ([x.aval.dtype.name for x in (each.invars[-1], each.outvars[0])] for each in equations)
    return Kernel(
        STAGES[type(job)], form, frozenset((x.primitive.name, *y) for x, y in zip(equations, types, strict=True))
    )


def every_product():
    yield from (Check("float8_e4m3fn", options) for options in ("proven", "exact"))
    for dtype, options in itertools.product(TYPES, ("proven", "normwise", "limbs", "exact", "30 residues")):
        yield Check(dtype, options)
        if dtype in TYPES[2:] and options in ("proven", "normwise", "exact"):
            forms = list(checks.WORDS)[: 3 if jnp.finfo(dtype).bits == 64 else 1]
            yield from (Check(dtype, options, form, form) for form in forms)
            yield from (Check(dtype, options, *x) for x in itertools.permutations(("plain", "double word")))
        if options in ("proven", "normwise", "limbs"):
            yield from (Check(dtype, options, "prepared"), Check(dtype, options, "plain", "prepared"))


@contextlib.contextmanager
def intercepting_jobs(run):
    """Every kernel back end is given the same jobs, so `pallas` stands for all."""
    methods = {stage: lambda backend, job: run(backend, job) for stage in STAGES.values()}
    with mock.patch.multiple(PallasBackend, **methods), own_settings():
        jax.clear_caches()  # a cached trace would hide its jobs
        yield
    jax.clear_caches()


def zeros_for(job):
    if isinstance(job, MeasureJob):
        return job.combined([jnp.zeros_like(x) for x in job.partials((1, 1), job.arguments.matrix)])
    if isinstance(job, ProductJob):
        return list(map(jnp.zeros_like, job.results))
    return Tiled(jnp.zeros_like(job.result), job.lines) if isinstance(job, PackJob) else jnp.zeros_like(job.result)


@contextlib.contextmanager
def census():
    """Gives a function that traces products, and returns a job for each kernel that has been met so far."""
    jobs = {}

    def note(_, job):
        jobs[kernel_of(job)] = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), job)
        return zeros_for(job)

    def after(products):
        for check in dict.fromkeys(products):
            method = check.method("pallas")
            multiply = WithOutcome(method.product).multiply
            jax.eval_shape(lambda *x, f=multiply, operands=method.operands: f(*operands(*x)), *check.floats)
        return dict(jobs)

    with intercepting_jobs(note), mock.patch.dict(checks.OPTIONS, {"30 residues": {"config": Residues(30)}}):
        yield after


@pytest.mark.exhaustive
def test_the_checks_hold_every_kernel():
    """A prepared check also holds the kernels for a stale packing, but never runs them. So those must be met before."""
    with census() as after:
        for is_prepared in (False, True):
            checked = after(x for x in CHECKS if ("prepared" in x) == is_prepared)
            launched = after(x for x in every_product() if ("prepared" in x) == is_prepared and x not in CHECKS)
            assert set(checked) == set(launched)
    assert {x.stage for x in checked} == set(STAGES.values())


@sweep("check", CHECKS, ids=str)
def test_a_check_runs_the_kernels_that_it_holds_and_gets_the_bits_of_xla(check):
    with census() as after:
        for_a_stale_packing = set(after([Check(check.dtype, check.options)] * ("prepared" in check)))
        held = set(after([check])) - for_a_stale_packing
    ran, stages = set(), {kind: getattr(PallasBackend, stage) for kind, stage in STAGES.items()}

    def run(backend, job):
        jax.debug.callback(functools.partial(ran.add, kernel_of(job)))
        return stages[type(job)](backend, job)

    with intercepting_jobs(run):
        assert checks.digests_of(check, "pallas") == checks.digests_of(check, "xla")
    assert held
    assert held <= ran


def lost_signs(jobs):
    """Lower each job for an H100, and list the operations that take an integer with another sign than its type's."""
    from jax._src.pallas.mosaic_gpu import lowering
    from jax.experimental.mosaic.gpu import FragmentedArray

    backend, lost, seen = kernel_backend("mosaic", H100), set(), set()

    def watched(name, rule, context, *operands, **parameters):
        for x, declared in zip(operands, context.avals_in, strict=False):
            if isinstance(x, FragmentedArray) and jnp.issubdtype(declared.dtype, jnp.integer):
                seen.add(name)
                keeps_bits = name == "convert_element_type" and is_as_wide(parameters["new_dtype"], declared.dtype)
                if x.is_signed != (declared.dtype.kind == "i") and not keeps_bits:
                    lost.add((name, declared.dtype.name))
        return rule(context, *operands, **parameters)

    device = jax.sharding.AbstractDevice(device_kind=H100.kind, num_cores=H100.multiprocessors, platform="gpu")
    with contextlib.ExitStack() as stack:
        for rules in lowering.mosaic_lowering_rules.values():
            stack.enter_context(
                mock.patch.dict(rules, {x: functools.partial(watched, x.name, rules[x]) for x in rules})
            )
        stack.enter_context(jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=device)))
        stack.enter_context(own_settings())
        for job in jobs:
            job = dataclasses.replace(job, min_lines=backend.min_lines) if isinstance(job, PackJob) else job
            run = getattr(backend, STAGES[type(job)])
            jax.jit(lambda job, run=run: run(job)).trace(job).lower(lowering_platforms=("cuda",))
    assert {"max", "convert_element_type"} <= seen
    return lost


def is_as_wide(integer, other):
    return jnp.issubdtype(integer, jnp.integer) and jnp.dtype(integer).itemsize == other.itemsize


@needs_mosaic
@sweep("products", [[x for x in CHECKS if x.dtype == "float32"], CHECKS], ids=["float32", "every type"])
def test_no_mosaic_kernel_loses_the_sign_of_an_integer(products):
    with census() as after:
        jobs = after(products).values()
    assert lost_signs(jobs) == set()


@needs_mosaic
@pytest.mark.parametrize(
    ("formula", "lost"),
    [
        (lambda x: jnp.where(x > 0, -1, x), "int32"),
        (lambda x: lax.bitcast_convert_type(x, jnp.uint32), "uint32"),
    ],
    ids=["selection", "bitcast"],
)
def test_a_formula_may_do_what_would_lose_a_sign(formula, lost):
    def finish(x):
        return [jnp.maximum(formula(x), formula(x + 1)).astype(jnp.float32)]

    job = RebuildJob(Arguments(jax.ShapeDtypeStruct((1, 1, 64, 64), jnp.int32), (), ()), finish)
    assert lost_signs([job]) == set()
    with mock.patch("mixpert.pallas_kernels.mosaic_signs._LOSE_THE_SIGN", ()):
        assert ("max", lost) in lost_signs([job])
