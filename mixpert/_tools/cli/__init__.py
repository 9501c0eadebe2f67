"""The `mixpert` command.

A subcommand is a module of this package with `add_arguments(parser)` and `run(args)`, which returns the exit status.
Only the one that runs is imported. It reports bad input by raising ValueError, TypeError or OSError.
"""

import argparse
import contextlib
import importlib
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import NoReturn

from ..._errors import FallbackError
from .terminal import complain

SUBCOMMANDS = {
    "matmul": "Multiply two matrices, and show the proven bound, the measured error and the time beside native.",
    "solve": "Solve A X = B, or fit it by least squares if A is not square, to up to 64 digits.",
    "eig": "Find the eigenvalues and eigenvectors of any square matrix, to up to 64 digits.",
    "eigh": "Find those of a symmetric or Hermitian matrix A, or of A v = w B v, to up to 64 digits.",
    "svd": "Find the singular values and vectors of a matrix, to up to 64 digits.",
    "report": "Show what each configuration guarantees and does, in general or on two matrices of your own.",
    "autotune": "Check and time the GPU kernels on this device, and make the best one the default.",
    "bench": "Time mixpert beside the native products of this device, with each one's error and memory.",
    "app": "Run a solver, a search or a network, beside native products and the usual library routine.",
}

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See {self.prog} --help.")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="mixpert", description="Matrix products on INT8 matrix units, with a proven error.")
    subparsers = parser.add_subparsers(dest="subcommand", required=True)
    for name, summary in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in arguments[:1]:
            module = importlib.import_module(f"{__name__}.{name}")
            subparser.add_argument("--json", action="store_true", help="write JSON to standard output")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser.parse_args(arguments)


def _stop(message: object, status: int) -> int:
    complain(message)
    return status


@contextlib.contextmanager
def _exiting_at_once_on_interrupt() -> Iterator[None]:
    """Make Ctrl-C end the process at once. This is for start-up, which leaves nothing to clean up.

    A KeyboardInterrupt inside a compiled module's import can come out as an ImportError, be printed and ignored, or
    abort the process.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: os._exit(_stop("Interrupted.", INTERRUPTED)))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with _exiting_at_once_on_interrupt():
            args = _parse(sys.argv[1:] if arguments is None else arguments)
        status: int = args.run(args) or 0
    except FallbackError as error:
        return _stop(error, FAILED)
    except ModuleNotFoundError as error:
        return _stop(f"This needs a package that is not installed. {error}", BAD_INPUT)
    except OSError as error:
        return _stop(f"{error.filename}: {error.strerror}." if error.filename else error, BAD_INPUT)
    except MemoryError as error:
        return _stop(f"Out of memory. {error}", BAD_INPUT)
    except (ValueError, TypeError) as error:
        return _stop(error, BAD_INPUT)
    except KeyboardInterrupt:
        return _stop("Interrupted.", INTERRUPTED)
    return status
