"""Each program in `examples/` runs as a user starts it, and shows what it claims."""

import re
import subprocess
import sys
from pathlib import Path

import mpmath
import pytest

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.slow


def printed_by(name):
    """The numbers on each line of the program's output, and that output."""
    command = sys.executable, "-W", "error", "-m", f"examples.{name}"
    text = subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, cwd=ROOT).stdout
    return [list(map(mpmath.mpf, re.findall(r"-?\d[\d.]*(?:e[-+]\d+)?|\bnan\b", x))) for x in text.splitlines()], text


@mpmath.workdps(70)
def test_a_chaotic_orbit():
    def velocity(x, y, z):
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 * z / 3

    rows, point = printed_by("chaotic_orbit")[0][1:], [mpmath.mpf(1)] * 3
    for _, x, _, _ in rows:
        for _ in range(2000):
            slopes = [velocity(*point)]
            for divisor in (200, 200, 100):
                slopes.append(velocity(*(p + s / divisor for p, s in zip(point, slopes[-1], strict=True))))
            point = [p + (a + 2 * b + 2 * c + d) / 600 for p, a, b, c, d in zip(point, *slopes, strict=True)]
        assert abs(x - point[0]) < 1e-12
    time, _, of_float64, of_32_digits = rows[2]
    assert (len(rows), time) == (5, 60)
    assert of_32_digits < 1e-6 < 0.01 < of_float64


@mpmath.workdps(50)
def test_a_non_hermitian_spectrum():
    (_, native, _), (_, error, bound), [largest] = printed_by("non_hermitian_spectrum")[0]
    assert error <= bound < 1e-25 < 1e-3 < native
    assert abs(largest - mpmath.cos(mpmath.pi / 61)) < 1e-30


@mpmath.workdps(120)
def test_a_gaussian_processs_gradient():
    times = [mpmath.mpf(k) / 16 for k in range(20)]
    observed = mpmath.matrix([mpmath.sin(3 * t) for t in times])

    def negative_log_likelihood(length):
        kernel = mpmath.matrix([[mpmath.exp(-(((s - t) / length) ** 2) / 2) for s in times] for t in times])
        return (mpmath.fdot(observed, mpmath.lu_solve(kernel, observed)) + mpmath.log(mpmath.det(kernel))) / 2

    true = mpmath.diff(negative_log_likelihood, 0.5)
    *native, widened = (row[-1] for row in printed_by("gaussian_process_gradient")[0])
    assert abs(widened - true) < 1e-12
    assert not any(abs(x / true - 1) < 0.1 for x in native)


def test_an_audit_of_a_network():
    rows, text = printed_by("audit_network")
    assert rows[0][0] < 2 < 3.5 < rows[-1][0]
    assert re.search(r"Cancellation +Line\n.*variance = mean_square - mean \* mean", text)


def test_a_layer_that_does_not_depend_on_its_batch():
    pytest.importorskip("flax.nnx", exc_type=ImportError)
    assert printed_by("batch_invariant_layer")[0][1] == [0, 256]
