"""The engine's player of tapes: it gives XLA's bits on any shape, and refuses a tape that is not well formed."""

import jax
import numpy as np
import pytest
from checks import KERNELS, needs_engine

from mixpert._engines.cpu import library, sources
from mixpert._words import along_axis, arithmetic, lanes, playing, reductions
from mixpert._words.tape import tape_of
from scripts import write_routines

pytestmark = needs_engine

F32 = lanes.Format.of(np.dtype(np.float32))
REFUSED = ValueError, jax.errors.JaxRuntimeError
ONES = np.ones(300, np.float32)


def played(formula, *arrays, kernel="portable", **options):
    return jax.device_get(jax.jit(lambda *x: playing.play(formula, x, kernel, **options))(*arrays))


def sum_and_difference(x, y):
    return [x + y, x - y]


def test_the_table_of_routines_is_that_of_the_formulas():
    assert (sources.FOLDER / "routines.h").read_text() == write_routines.text(), "Run scripts/write_routines.py."


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((), ()),
        ((1, 1), ()),
        ((3,), (1,)),
        ((0, 3), (3,)),
        ((70, 1, 5), (9, 1)),
        ((50_000,), (3, 1)),
        ((2, 1) * 5, (1, 2) * 5),
    ],
)
def test_arrays_are_broadcast(left, right):
    x, y = (np.float32(np.random.default_rng(0).integers(0, 999, shape)) for shape in (left, right))
    np.testing.assert_array_equal(played(sum_and_difference, x, y), [x + y, x - y], strict=True)


@pytest.mark.parametrize("shape", [(), (700,)])
def test_a_complex_array_holds_two_lanes(shape):
    z = np.complex64(np.arange(np.prod(shape)).reshape(shape) + 2j)
    assert (played(sum_and_difference, z, is_complex=True)[0] == z.conj() * (1 + 1j)).all()


def every_routine(*words):
    """For each count of words in which the engine has them."""
    half, found = len(words) // 2, []
    for count in range(2, half + 1):
        x, y = list(words[:count]), list(words[half : half + count])
        for function in (arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.divide):
            found += function(x, y, count)
        found += arithmetic.sqrt(x, count)
    return found


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("dtype", "count"), [(np.float32, 2), (np.float64, 4)])
def test_a_values_bits_depend_on_no_kernel_tile_or_neighbour(kernel, dtype, count):
    """One subnormal value in every tile makes all its values take the steps for rare ones."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.tile((info.eps / 8) ** np.arange(count), 2)[:, None]
    usual = (rng.uniform(1, 2, (2 * count, 600)) * rng.choice([1, 1, -1], (2 * count, 600)) * sizes).astype(dtype)
    usual[0] = abs(usual[0])
    mixed = np.insert(usual, np.arange(0, 600, 2), info.smallest_subnormal, 1)
    with jax.enable_x64(True):
        expected = np.array(played(every_routine, *usual))
        assert np.array(played(every_routine, *usual, kernel=kernel)).tobytes() == expected.tobytes()
        assert np.delete(played(every_routine, *mixed, kernel=kernel), np.s_[::3], 1).tobytes() == expected.tobytes()
        for few in (0, slice(5)):
            assert (
                np.array(played(every_routine, *usual[:, few], kernel=kernel)).tobytes() == expected[:, few].tobytes()
            )


def test_a_long_tape_takes_no_more_registers_than_a_short_one():
    def sums(length):
        def formula(*words):
            total = list(words)
            for _ in range(length):
                total = arithmetic.add(total, list(words), 2)
            return total

        return formula

    assert tape_of(sums(200), F32, 2)[1] == tape_of(sums(3), F32, 2)[1]
    np.testing.assert_array_equal(played(sums(200), ONES, 0 * ONES), [201 * ONES, 0 * ONES])


def with_a_table_and_a_skip(x):
    return lanes.replaced_where(x > 0, [x], lambda: lanes.look_up(np.float32([[5], [7]]), x, x))


TAPE = tape_of(with_a_table_and_a_skip, F32, 1)
CODE = 2 * (8 + 1 + 2)  # uint16 before the first instruction: the header, an output and a table
CALL, RETURN = 2, 3


def call(tape, arrays=(ONES,), results=(ONES,), handler="play", **attributes):
    spare = [ONES[:0]] * handler.startswith("play")
    target = jax.ffi.ffi_call(library.loaded().target(handler), list(map(jax.typeof, [*results, *spare])))
    return jax.device_get(target(*arrays, **{"kernel": "portable", "tape": tape, **attributes}))


def changed(place, value, dtype=np.int32):
    tape = TAPE.copy()
    tape.view(dtype)[place] = value
    return tape


def with_code(*code):
    """Its one register is its input and its output."""
    return np.concatenate([np.int32([0, 1, 1, 0, 1, 0, len(code), 0, 0]), np.uint16(code).view(np.int32)])


@pytest.mark.parametrize("x", [ONES, ONES[0]], ids=["array", "scalar"])
@pytest.mark.parametrize(
    ("tape", "message"),
    [
        (TAPE[:5], "no header"),
        (changed(6, -1), "no header"),
        (TAPE[:-1], "length is not that in its header"),
        (changed(1, 2**20), "too many registers"),
        (changed(3, 99), "too many registers, or too few"),
        (changed(8, 99), "register is out of range"),
        (changed(10, 3), "table leaves the tape"),
        (changed(CODE, 999, np.uint16), "instruction is unknown"),
        (changed(CODE + 1, 999, np.uint16), "register is out of range"),
        (changed(CODE + 6, 1, np.uint16), "skip leaves the tape"),
        (changed(CODE + 11, 1, np.uint16), "table is missing"),
        (with_code(4, 0), "cut short"),
        (with_code(CALL, 0), "cut short"),
        (with_code(CALL, 0, 9, RETURN), "skip leaves the tape"),
        (with_code(CALL, 0, 0, CALL, 0, 0), "calls another"),
    ],
)
def test_a_malformed_tape_is_refused(tape, message, x):
    with pytest.raises(REFUSED, match=f"CPU engine refused a call: .*({message})"):
        call(tape, [x], [x])
    assert (call(TAPE, [x], [x])[0] == 7).all()


def test_no_changed_number_makes_a_tape_crash():
    rng, refused = np.random.default_rng(0), 0
    for place in rng.integers(0, 2 * len(TAPE), 60):
        try:
            call(changed(place, rng.integers(0, 2 ** rng.integers(1, 17)), np.uint16))
        except REFUSED:
            refused += 1
    assert 10 < refused < 60


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arrays": [ONES, ONES]}, "more arrays"),
        ({"arrays": []}, "fewer arrays"),
        ({"arrays": [ONES[:7]]}, "does not broadcast"),
        ({"results": [ONES[0]]}, "does not broadcast"),
        ({"results": [np.complex64(ONES)]}, "more arrays"),
        ({"arrays": [np.int32(ONES)]}, "another type"),
        ({"kernel": "amx"}, "cannot run the kernel"),
        ({"handler": "combine_rows", "sweeps": np.int32([1, 1])}, "one row of two"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(change, message):
    with pytest.raises(REFUSED, match=f"CPU engine refused a call: .*{message}"):
        call(TAPE, **change)


@pytest.mark.parametrize(
    "window", [[0, 1], [-1, 1, 100], [300, 1, 100], [0, 0, 100], [3, 3, 100], [0, 2**62, 100], [0, 1, 99]]
)
def test_a_window_that_leaves_its_array_is_refused(window):
    x, tape = np.arange(300, dtype=np.float32), tape_of(lambda x: [x + x], F32, 1)
    with pytest.raises(REFUSED, match=r"refused a call: (a window|an argument)"):
        call(tape, [x], [x[:100]], "play_windows", windows=np.int64(window))
    for start, step in ((2, 3), (250, 1)):
        found = call(tape, [x], [x[:100]], "play_windows", windows=np.int64([start, step, 100]))[0]
        np.testing.assert_array_equal(found, 2 * np.roll(x, -start)[::step][:100])


@pytest.mark.parametrize("shape", [(1, 140_000, 1), (3, 50, 700), (2, 1, 1)])
def test_the_first_largest_value_of_each_column_is_found(shape):
    high, low = np.float32(np.random.default_rng(0).integers(-9, 10, (2, *shape)))
    with_nan = np.where((high == 0) & (low == 0), np.nan, high)
    for own in (high, with_nan):
        found = jax.jit(lambda *x: reductions.place_of_largest(x, [1]))
        assert "largest" in found.lower(own, low).as_text()
        np.testing.assert_array_equal(found(own, low * 2**-40), (100 * own + low).argmax(1))


@pytest.mark.parametrize("sweeps", [[1], [4, 1], [1, 2], [1, 0]])
def test_sweeps_that_leave_the_rows_are_refused(sweeps):
    rows, tape = ONES[:8].reshape(1, 4, 2), tape_of(lambda x, y: [x + y], F32, 2)
    with pytest.raises(REFUSED, match="refused a call: a sweep"):
        call(tape, [rows], [rows], "combine_rows", sweeps=np.int32(sweeps))
    assert call(tape, [rows], [rows], "combine_rows", sweeps=np.int32([1, 1, 3, 2]))[0][0, :, 0].tolist() == [
        1,
        2,
        1,
        4,
    ]


@pytest.mark.parametrize("shape", [(1, 40_000, 1), (3, 50, 700)])
def test_columns_are_summed_and_combined_on_threads(shape):
    x = np.float32(np.random.default_rng(0).integers(-9, 10, shape))
    sums = jax.jit(lambda x: along_axis.sums_in_engine([x, x], 2, "portable"))(x)
    running = jax.jit(lambda x: along_axis.running_sums([x, x], 2, "portable"))(x)
    np.testing.assert_array_equal(sums, [2 * x.sum(1, keepdims=True), 0 * x[:, :1]])
    np.testing.assert_array_equal(running, [2 * x.cumsum(1), 0 * x])
