"""Turns the statements of a Triton kernel into a call: on a GPU through jax-triton, or in Triton's interpreter."""

import functools
import hashlib
import linecache
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import triton
import triton.language as tl
from jax import Array, ShapeDtypeStruct
from triton.language.extra import libdevice
from triton.runtime.interpreter import InterpretedFunction

from .host import call_on_host
from .triton_source import type_name


def launch(
    name: str,
    body: Sequence[str],
    operands: dict[str, Array],
    results: Sequence[ShapeDtypeStruct],
    blocks: int,
    warps: int,
    stages: int,
    capability: tuple[int, int] | None,
) -> list[Array]:
    """`body` sees a pointer to each operand by its name, and to the results as `result0`, `result1` and so on."""
    pointers: dict[str, Any] = {**operands, **{f"result{index}": result for index, result in enumerate(results)}}
    if capability is None:
        # The interpreter gets NumPy's addresses as integers.
        casts = (f"{key} = {key}.to(tl.int64).to(tl.pointer_type({type_name(x.dtype)}))" for key, x in pointers.items())
        kernel = _kernel(name, tuple(pointers), (*casts, *body), interpret=True)
        return call_on_host(functools.partial(_interpret, kernel, blocks, results), results, list(operands.values()))

    import jax_triton  # it cannot be imported without the CUDA plugin

    written = jax.named_scope(name)(jax_triton.triton_call)(
        *operands.values(),
        kernel=_kernel(name, tuple(pointers), tuple(body), interpret=False),
        out_shape=list(results),
        grid=blocks,
        name=name,
        num_warps=warps,
        num_stages=stages,
        compute_capability=10 * capability[0] + capability[1],
    )
    return list(written)


@functools.cache
def _kernel(name: str, parameters: tuple[str, ...], body: tuple[str, ...], *, interpret: bool) -> Any:
    lines = [f"def {name}({', '.join(parameters)}):\n", *(f"    {statement}\n" for statement in body)]
    source = "".join(lines)
    # Triton reads a function's source through `inspect`, which looks here first.
    path = f"<{name} {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[path] = len(source), None, lines, path
    scope = {"__name__": __name__, "tl": tl, "leading_zeros": _interpreted_clz if interpret else libdevice.clz}
    exec(compile(source, path, "exec"), scope)
    return InterpretedFunction(scope[name]) if interpret else triton.JITFunction(scope[name])


def _interpret(kernel: Any, blocks: int, results: Sequence[ShapeDtypeStruct], operands: list[np.ndarray]) -> list[Any]:
    written = [np.full(result.shape, 85, result.dtype) for result in results]  # so that a missing store shows
    with np.errstate(all="ignore"):
        kernel[(blocks,)](*(array.ctypes.data for array in (*operands, *written)))
    return written


def _interpreted_clz(word: Any) -> Any:
    """The interpreter has no libdevice."""
    width = word.dtype.primitive_bitwidth
    zeros, rest = width, word
    for power in reversed(range(width.bit_length() - 1)):
        shift = tl.where((rest >> (1 << power)) != 0, 1 << power, 0)
        zeros, rest = zeros - shift, rest >> shift
    return tl.where(word < 0, 0, zeros - rest)
