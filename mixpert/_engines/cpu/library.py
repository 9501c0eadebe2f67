"""The compiled library: whether it is there, which of its kernels runs, and its handlers as XLA's targets."""

import ctypes
import functools
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import jax
from jaxlib import version as jaxlib_version

from . import sources

KERNEL_VARIABLE = "MIXPERT_CPU_KERNEL"
PATH = Path(__file__).with_name("libengine.abi3.so")

_HANDLERS = (
    "span",
    "measure",
    "measure_and_clip",
    "profile",
    "count_under",
    "prepare",
    "multiply",
    "sum",
    "largest",
    "play",
    "play_windows",
    "combine_rows",
)
_REMEDY = "Run `pip install .` in mixpert's checkout, with g++ or clang++ installed, or use backend='xla'."


@dataclass(frozen=True)
class Library:
    functions: ctypes.CDLL
    digest: str  # of its sources
    kernels: tuple[str, ...]  # those that matched the portable kernel on this processor, the slowest first

    @property
    def has_quicker_int8_units(self) -> bool:
        """Whether the processor has instructions, such as AMX, that XLA's INT8 product uses and no kernel does."""
        return bool(self.functions.mixpert_has_quicker_int8_units())

    @property
    def has_int8_units(self) -> bool:
        """Whether the processor has an INT8 dot product of any kind, such as VNNI."""
        return "vnni" in self.kernels or self.has_quicker_int8_units

    def target(self, handler: str) -> str:
        """Name a handler for XLA. The name holds the digest, since JAX's persistent cache does not see the library."""
        return f"mixpert_{handler}_{self.digest}"

    def kernel(self) -> str:
        """Name the kernel to run: the quickest, unless the environment names another."""
        name = os.environ.get(KERNEL_VARIABLE) or self.kernels[-1]
        if name not in self.kernels:
            raise ValueError(
                f"{KERNEL_VARIABLE}={name} is not a kernel that this processor can run. "
                f"Unset it, or use one of {', '.join(self.kernels)}."
            )
        return name

    def planes_size(self, lines: int, inner: int, parts: int, level: int) -> int:
        """Count the INT32 values that hold a prepared operand, for products up to this level."""
        return int(self.functions.mixpert_planes_size(*map(ctypes.c_int64, (lines, inner, parts, level))))


@functools.cache
def load() -> Library | str:
    """The library, or else why there is none, with the remedy."""
    if sys.platform == "win32":
        return "its C++ engine does not run on Windows. Use backend='xla', which gives the same bits, or run under WSL."
    if not PATH.exists():
        return f"its C++ engine was not built. {_REMEDY}"
    try:
        functions = ctypes.CDLL(str(PATH))
    except OSError as error:
        return f"its C++ engine does not load here: {error}. {_REMEDY}"
    functions.mixpert_build.restype = ctypes.c_char_p
    digest, built_for = functions.mixpert_build().decode().split()
    if digest != sources.digest():
        return f"its C++ engine was built from other sources than these. {_REMEDY}"
    if _release(built_for) > _release(installed := jaxlib_version.__version__):
        return f"its C++ engine was built for jaxlib {built_for} or later, and this is {installed}. {_REMEDY}"

    functions.mixpert_kernel.restype = ctypes.c_char_p
    functions.mixpert_has_quicker_int8_units.restype = ctypes.c_bool
    functions.mixpert_planes_size.restype = ctypes.c_int64
    kernels: list[str] = []
    while name := functions.mixpert_kernel(len(kernels)):
        kernels.append(name.decode())
    library = Library(functions, digest, tuple(kernels))
    try:
        # Until JAX has started its CPU client it only queues a handler, and a refusal would then break that start.
        jax.devices("cpu")
    except RuntimeError:
        return "JAX has no CPU device. Add cpu to JAX_PLATFORMS."
    try:
        for handler in _HANDLERS:
            capsule = jax.ffi.pycapsule(getattr(functions, f"mixpert_{handler}"))
            jax.ffi.register_ffi_target(library.target(handler), capsule, platform="cpu")
    except jax.errors.JaxRuntimeError as error:
        return (
            f"jaxlib {installed} refuses its C++ engine, which was built for {built_for} ({error}). In mixpert's "
            "checkout, run `pip install setuptools && pip install --no-build-isolation .`, or use backend='xla'."
        )
    return library


def loaded() -> Library:
    library = load()
    if isinstance(library, str):
        raise ValueError(f"backend='cpu' is not available: {library}")
    return library


def _release(version: str) -> list[int]:
    return [int(x) for x in version.split(".")[:2]]
