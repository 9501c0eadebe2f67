"""Makes the kernels of a JAX program on the CPU run in the simulator, as they are compiled for a card.

The functions that launch kernels are replaced, so each route's own code chooses the tiles and pads the arrays.
"""

import contextlib
import dataclasses
import functools
import importlib.util
from collections.abc import Callable
from unittest import mock

import jax
import pytest

from mixpert._engines import choice
from mixpert._engines.backends.catalog import kernel_backend, obstacle
from mixpert.pallas_kernels import offline
from mixpert.pallas_kernels.cards import Card
from mixpert.pallas_kernels.host import call_on_host

from . import compilers
from .launch import Launch, run

MARKS = [
    pytest.mark.kernels,
    pytest.mark.slow,
    pytest.mark.skipif(offline.missing_tool() is not None, reason=str(offline.missing_tool())),
    # With no card to load a cached kernel on, JAX compiles it again, which is what the simulator needs.
    pytest.mark.filterwarnings("ignore:Error reading persistent compilation cache entry.*with a Client"),
    pytest.mark.filterwarnings("ignore:The Pallas Triton backend is deprecated"),
]

# JAX keeps traced programs, so their callbacks must look up the device that is current when they run.
_current = []


@dataclasses.dataclass
class Device:
    card: Card
    tamper: Callable[[Launch], Launch]
    launches: list[Launch] = dataclasses.field(default_factory=list)  # those that have run
    error: Exception | None = None


def small_backend(name, card, **settings):
    """For a card with so few multiprocessors that a block takes several tiles.

    That also keeps its programs apart, in JAX's caches, from those that other tests compile for the whole card.
    """
    if reason := obstacle(name, card):
        pytest.skip(reason)
    return dataclasses.replace(kernel_backend(name, card._replace(multiprocessors=4)), **settings)


@contextlib.contextmanager
def simulating(card, backend=None, tamper=lambda launch: launch):
    """Inside, naming `backend` gives that very one, and `tamper` may change each launch before it runs."""
    device, resolve = Device(card, tamper), choice.resolve

    def resolved(name, *arguments, **options):
        return backend if backend and name == backend.name else resolve(name, *arguments, **options)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(choice, "resolve", resolved))
        for module, name, replacement in _LAUNCHERS:
            if importlib.util.find_spec(module):
                owner = importlib.import_module(module)
                replaced = functools.partial(replacement, getattr(owner, name))
                stack.enter_context(mock.patch.object(owner, name, replaced))
        _current.append(device)
        stack.callback(_current.pop)
        try:
            yield device
        finally:
            if device.error:  # of which JAX passes on only the text
                raise device.error


def _call(kernel, *arguments):
    """Trace `kernel` now, and compile it when it first runs. So a branch that is never taken costs little."""
    card, has_x64 = _current[-1].card, jax.config.jax_enable_x64
    traced = compilers.trace(card, kernel, arguments)
    results, structure = jax.tree.flatten(traced.out_info)
    compiled = functools.cache(lambda: compilers.compile_launch(card, traced, has_x64))

    def simulate(operands):
        device = _current[-1]
        try:
            device.launches.append(launch := device.tamper(compiled()))
            return run(launch, operands, results)
        except Exception as error:
            device.error = device.error or error
            raise

    return jax.tree.unflatten(structure, call_on_host(simulate, results, jax.tree.leaves(arguments)))


def _build_kernel(build, *arguments, **options):
    return functools.partial(_call, build(*arguments, **options))


def _call_kernel(call, *arguments, **options):
    return _call(functools.partial(call, **options), *arguments)


_LAUNCHERS = (
    ("jax.experimental.pallas.mosaic_gpu", "kernel", _build_kernel),
    ("jax.experimental.pallas", "pallas_call", _build_kernel),
    ("jax_triton", "triton_call", _call_kernel),
)
