"""Search for input on which `backend="cpu"` and `backend="xla"` differ in any bit.

python scripts/compare_backends.py [--programs 125] [--examples 400] [--seed 0]

A program is a type, a count of words, a ragged shape, options, a form such as `a @ a.T`, and the engine's settings.
Each is compiled once for both back ends, and run on examples of many ranges.
The exit status is 1 if any differs.
"""

import argparse
import dataclasses
import functools
import sys
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

import mixpert
from mixpert._engines import choice
from mixpert._engines.cpu.backend import CpuBackend
from mixpert._engines.cpu.library import loaded

TYPES = ["float32", "float64"] * 3 + ["complex64", "complex128", "bfloat16", "float16"]
WHOLE_RANGE = 0.04  # the share of operands that may span it, on which `xla` takes thousands of products
EXPLAINED = 10  # one example in this many also has its explanations compared


def transposed(x: Any, *, conjugates: bool = False) -> Any:
    return jax.tree.map(lambda word: (word.conj() if conjugates else word).mT, x)


FORMS = {
    "a @ b": lambda a, b: (a, b),
    "b.T @ a.T": lambda a, b: (transposed(b), transposed(a)),
    "a @ a.T": lambda a, _: (a, transposed(a)),
    "a @ a.H": lambda a, _: (a, transposed(a, conjugates=True)),
    "b.H @ b": lambda _, b: (transposed(b, conjugates=True), b),
}


class Found(NamedTuple):
    program: str
    compiled: int  # about how many examples the C++ engine multiplied
    differences: list[int]


def draw_options(rng: np.random.Generator, words: int) -> dict[str, Any]:
    residues = mixpert.Residues(int(rng.integers(6, 40)))
    shared = [{}, {}, {"scheme": "residues"}, {"bound": "normwise"}, {"config": residues}, {"tol": 1e-2}]
    plain = [{"tol": 0}] * 3 + [{"tol": 0, "scheme": "residues"}, {"config": mixpert.Limbs(3, int(rng.integers(2, 6)))}]
    options: list[dict[str, Any]] = shared + plain * (words == 1)
    return options[rng.integers(len(options))]


def draw_values(rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any], kind: int) -> NDArray[Any]:
    info = jnp.finfo(dtype)
    least, most = info.minexp - info.nmant, info.maxexp - 1
    reach = 1 if rng.random() < WHOLE_RANGE else min(1, 120 / (most - least))  # of the range, within one line
    x = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype.kind == "c" else 0)
    exponents = [
        0,
        0,
        rng.normal(0, rng.choice([1, 4, 12]), shape),
        rng.uniform(least, most, shape) * reach,
        rng.uniform(least, most, (*shape[:-1], 1)) * reach / 2,
        rng.uniform(least, most, shape[-1]) * reach / 2,
        rng.choice([least, most]) / 2 + rng.uniform(-4, 4),
        np.where(rng.random(shape) < 0.02, (least + rng.integers(60)) * reach, 0),
    ][kind]
    if rng.random() < 0.25:  # few bits, so that sums are often ties or cancel
        x = np.round(x * 2.0 ** rng.integers(0, info.nmant // 2 + 2))
    x = x * np.exp2(np.round(exponents)) * (rng.random(shape) < rng.choice([1, 1, 1, 0.5, 0.05]))
    if rng.random() < 0.05:
        x.flat[rng.integers(x.size)] = rng.choice([np.inf, -np.inf, np.nan])
    return np.asarray(x).astype(dtype)


def compare(seed: int, examples: int) -> Found:
    rng = np.random.default_rng(seed)
    dtype = np.dtype(rng.choice(TYPES))
    words = 1 + int(dtype.name in ("float32", "float64") and rng.random() < 0.35)
    most = int(rng.choice([50, 50, 50, 140]))
    rows, columns = (int(rng.integers(1, 6) if rng.random() < 0.12 else rng.integers(6, most)) for _ in "rc")
    inner, batch = int(rng.integers(1, rng.choice([40, 40, 150, 400]))), [(), (), (2,)][rng.integers(3)]
    options = draw_options(rng, words)
    form = str(rng.choice(list(FORMS))) if rng.random() < 0.5 else "a @ b"
    is_prepared = words == 1 and form == "a @ b" and rng.random() < 0.4
    settings = {"threads": int(rng.choice([0, 1, 2, 3, 7])), "workspace_bytes": int(rng.choice([0, 128 << 10]))}
    settings["least_halved"] = int(rng.choice([0, 32, 32, 64]))
    backend = CpuBackend(kernel=str(rng.choice(loaded().kernels)), **settings)

    def operand(shape: tuple[int, ...], kind: int) -> Any:
        x = draw_values(rng, shape, dtype, kind)
        if words == 1:
            return x
        low = x * rng.uniform(-1, 1, shape) * np.finfo(dtype).eps * rng.choice([0, 0.25, 0.25, 8, 2.0**-40])
        return mixpert.DoubleWord(x, np.nan_to_num(low).astype(dtype))

    def answer(name: Any, a: Any, b: Any, explains: bool) -> tuple[list[bytes], mixpert.Explanation | None]:
        b = mixpert.prepare(b, backend=name, **options) if is_prepared else b
        bits = [np.asarray(x).tobytes() for x in jax.tree.leaves(products[name](a, b))]
        return bits, mixpert.explain(*FORMS[form](a, b), backend=name, **options) if explains else None

    def product(name: Any, a: Any, b: Any) -> Any:
        return mixpert.matmul(*FORMS[form](a, b), backend=name, **options)

    products = {x: jax.jit(functools.partial(product, x)) for x in ("cpu", "xla")}
    compiled, differences = 0, []
    with jax.enable_x64(True), np.errstate(all="ignore"), mock.patch.object(choice, "CpuBackend", return_value=backend):
        for index in range(examples):
            kind = int(rng.integers(8))
            a = operand((*batch, rows, inner), kind)
            b = operand((*batch, inner, columns), kind if rng.random() < 0.7 else int(rng.integers(8)))
            (bits, ours), (expected, theirs) = (answer(x, a, b, index % EXPLAINED == 0) for x in products)
            compiled += EXPLAINED * bool(ours and ours.kernel)
            if bits != expected or (ours and dataclasses.replace(ours, backend="xla", kernel=None)) != theirs:
                differences.append(index)
    shape = " x ".join(map(str, (*batch, rows, inner, columns)))
    described = (
        f"{words} x {dtype}, {shape}, {form}, {options}{', prepared' * is_prepared}, {backend.kernel}, {settings}"
    )
    return Found(described, compiled, differences)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=125)
    parser.add_argument("--examples", type=int, default=400, help="for each program")
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    args = parser.parse_args()
    results = []
    for seed in range(args.seed, args.seed + args.programs):
        results.append(found := compare(seed, args.examples))
        print(
            f"{seed}: {found.program}: {f'DIFFERS at {found.differences}' if found.differences else 'same'}", flush=True
        )
        jax.clear_caches()
    differences = sum(len(x.differences) for x in results)
    compiled = sum(x.compiled for x in results)
    print(
        f"{differences} of {args.programs * args.examples:,} examples differ. The engine multiplied about {compiled:,}."
    )
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main())
