"""Plays a formula on arrays: as a tape where the CPU engine can run, and else through XLA. Both give the same bits."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from .._arithmetic.floats import joined, real_parts, real_type
from .._engines.cpu import library
from .._jax.lowering import target_of
from . import on_xla
from .lanes import Format, Formula
from .tape import outputs_of, tape_of
from .window import Window, copied_through, on_all_axes, shape_through

_MOST_AXES = 8  # along which the engine broadcasts


def kernel_for(context: Any, platform: str | None) -> str | None:
    """The engine's kernel for a lowering rule's program, if any. XLA cannot partition or export a call of it."""
    found = library.load() if target_of(context, platform) == ("cpu", 1) and platform == "cpu" else ""
    return None if isinstance(found, str) else found.kernel()


def play(formula: Formula, arrays: Sequence[Array], kernel: str | None, *, is_complex: bool = False) -> list[Array]:
    """Run a formula on arrays. A complex array holds two of its inputs, or two outputs if the result `is_complex`."""
    format, parts = Format.of(arrays[0].dtype), 1 + is_complex
    if kernel is None:
        found = on_xla.play(formula, [part for x in arrays for part in real_parts(x)])
        return [joined(found[first : first + parts]) for first in range(0, len(found), parts)]
    tape = tape_of(formula, format, sum(1 + jnp.iscomplexobj(x) for x in arrays))
    return play_tape(tape, arrays, kernel, [is_complex] * (outputs_of(tape) // parts))


def play_tape(
    tape: NDArray[np.int32],
    arrays: Sequence[Array],
    kernel: str,
    are_complex: Sequence[bool],
    windows: Sequence[Window] = (),
) -> list[Array]:
    """Run a tape in the CPU engine. `are_complex` describes each result, and `windows`, if given, each array."""
    pairs = list(zip(windows or [()] * len(arrays), arrays, strict=True))
    shape, real = lax.broadcast_shapes(*(shape_through(own, x.shape) for own, x in pairs)), real_type(arrays[0].dtype)
    given, handler, attributes = arrays, "play", {}
    if len(shape) > _MOST_AXES:
        given = jnp.broadcast_arrays(*itertools.starmap(copied_through, pairs))
    elif any(windows):
        reaches = [reach for own, x in pairs for reach in on_all_axes(own, x.shape) * (1 + jnp.iscomplexobj(x))]
        handler, attributes = "play_windows", {"windows": np.array(reaches, np.int64).ravel()}
    results = [jax.ShapeDtypeStruct(shape, np.result_type(real, np.complex64) if own else real) for own in are_complex]
    # If a call's results are the whole state of a loop, XLA takes its operands for them, and moves it out of the loop
    # as if nothing changed. With a spare result they never are.
    results.append(jax.ShapeDtypeStruct((0,), real))
    call = jax.ffi.ffi_call(library.loaded().target(handler), results)
    return list(call(*given, kernel=kernel, tape=tape, **attributes)[:-1])


class RowPairs(NamedTuple):
    """One sweep: each row `first + 2 * k * distance` is combined with the one that lies `distance` before it."""

    first: int
    distance: int


def combine_rows(
    formula: Formula, arrays: Sequence[Array], sweeps: Sequence[RowPairs], kernel: str | None
) -> list[Array]:
    """Combine pairs of rows in real batches of matrices, sweep by sweep.

    The formula takes the earlier row and then the later, and its result replaces the later.
    """
    if not sweeps or not arrays[0].size:
        return list(arrays)
    if kernel is not None:
        tape = tape_of(formula, Format.of(arrays[0].dtype), 2 * len(arrays))
        results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]
        in_place = {index: index for index in range(len(arrays))}
        call = jax.ffi.ffi_call(library.loaded().target("combine_rows"), results, input_output_aliases=in_place)
        return list(call(*arrays, kernel=kernel, tape=tape, sweeps=np.array(sweeps, np.int32).ravel()))

    rows = arrays[0].shape[1]

    def step(state: Array, sweep: Array) -> tuple[Array, None]:
        """Run one sweep. All are padded to the first one's count of pairs, so that only one step is compiled."""
        pairs = jnp.arange(rows // 2, dtype=np.int32)
        later = jnp.where(pairs <= (rows - 1 - sweep[0]) // sweep[1] // 2, sweep[0] + 2 * pairs * sweep[1], rows)
        given = (jnp.take(state, places, 2, mode="clip") for places in (later - sweep[1], later))
        found = jnp.stack(on_xla.play(formula, [x for stacked in given for x in stacked]))
        return state.at[:, :, later].set(found, mode="drop", indices_are_sorted=True), None

    return list(lax.scan(step, jnp.stack(arrays), jnp.asarray(sweeps, np.int32))[0])
