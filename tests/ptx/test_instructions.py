"""Small kernels written in PTX: what the simulator computes at the edges, and what it refuses."""

import numpy as np
import pytest

from ptx.launch import Launch, run
from ptx.memory import pointer
from ptx.syntax import SimulationError

THREADS = 64
KERNEL = """
.extern .shared .align 16 .b8 scratch[];
.entry test(.param .u64 test_param_0, .param .u64 test_param_1) {
    .reg .pred %p; .reg .b16 %h; .reg .b32 %thread, %slot, %x, %y; .reg .b64 %offset, %source, %target, %wide;
    ld.param.b64 %source, [test_param_0]; ld.param.b64 %target, [test_param_1];
    mov.u32 %thread, %tid.x; mul.wide.u32 %offset, %thread, 4;
    add.s64 %source, %source, %offset; add.s64 %target, %target, %offset;
    mov.u32 %slot, scratch; mad.lo.s32 %slot, %thread, 4, %slot;
    BODY
    st.global.b32 [%target], %x;
    ret;
}
"""
SOURCE = 100 + np.arange(THREADS, dtype=np.uint32)


def simulated(body):
    """Each thread's `%x`. Its word of `SOURCE` is at `%source`, and its word of shared memory at `%slot`."""
    launch = Launch(KERNEL.replace("BODY", body), [pointer(0), pointer(1)], (1, 1, 1), THREADS, 4 * THREADS)
    return run(launch, [SOURCE], [SOURCE])[0]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("max.s32 %x, -1, 1;", 1),
        ("max.u32 %x, -1, 1;", -1),
        ("min.relu.s32 %x, -5, 3;", 0),
        ("abs.f16x2 %x, 0x8001bc00;", 0x00013C00),
        ("add.s16x2 %x, 0x0001ffff, 0x00010001;", 0x00020000),
        ("shl.b32 %x, 1, 32;", 0),
        ("shr.u32 %x, -1, 256;", 0),
        ("shr.s32 %x, -8, -1;", -1),
        ("shf.l.wrap.b32 %x, 0x80000000, 1, 33;", 3),
        ("shf.r.clamp.b32 %x, 7, 9, 40;", 9),
        ("mul.hi.s32 %x, -2, 0x40000000;", -1),
        ("mul.hi.u32 %x, -2, 0x40000000;", 0x3FFFFFFF),
        ("mul.hi.u64 %wide, -1, 5; cvt.u32.u64 %x, %wide;", 4),
        ("mul.hi.s64 %wide, -1, 5; cvt.u32.u64 %x, %wide;", -1),
        ("mad.wide.s32 %wide, -65536, 65536, -1; mov.b64 {%y, %x}, %wide;", -2),
        ("div.s32 %x, -7, 2;", -3),
        ("rem.s32 %x, -7, 2;", -1),
        ("dp4a.s32.u32 %x, 0x000002ff, 0x000003ff, 10;", -255 + 6 + 10),
        ("dp2a.hi.s32.s32 %x, 0xffff0100, 0x03020909, 1;", 512 - 3 + 1),
        ("bfe.s32 %x, 0x0800, 8, 4;", -8),
        ("bfe.s32 %x, 0x80000000, 28, 8;", -8),
        ("bfe.u32 %x, 0x80000000, 28, 8;", 8),
        ("bfi.b32 %x, 0x1f, 0xf00f, 4, 4;", 0xF0FF),
        ("clz.b64 %x, 5;", 61),
        ("clz.b32 %x, 0;", 32),
        ("prmt.b32 %x, 0x00008011, 0x44000000, 0x7910;", 0x44FF8011),
        ("lop3.b32 %x, 0xf0, 0xcc, 0xaa, 0x6a;", 0xF0 & 0xCC ^ 0xAA),
        ("mov.b16 %h, 0x0180; cvt.s32.s8 %x, %h;", -128),
        ("cvt.rn.f32.s32 %x, 16777219;", 0x4B800002),
        ("sub.rn.f32 %x, 0f7F800000, 0f7F800000;", 0x7FFFFFFF),
        # (1 + 2**-12)**2 is a tie, which an addend of 2**-100 breaks.
        ("fma.rn.f32 %x, 0f3F800800, 0f3F800800, 0f0D800000;", 0x3F801001),
        ("fma.rn.f32 %x, 0f3F800800, 0f3F800800, 0f00000000;", 0x3F801000),
    ],
)
def test_arithmetic_at_its_edges(body, expected):
    assert set(simulated(body)) == {expected % 2**32}


def test_lanes_that_part_meet_again_for_a_shuffle():
    body = """
        mov.b32 %y, 0;
        LOOP: add.s32 %y, %y, 1; setp.le.u32 %p, %y, %thread; @%p bra LOOP;
        shfl.sync.bfly.b32 %x, %y, 1, 31, -1;
    """
    np.testing.assert_array_equal(simulated(body), (np.arange(THREADS) ^ 1) + 1)


def test_only_the_part_of_a_vector_that_is_read_must_have_been_written():
    body = "and.b32 %slot, %slot, -8; st.shared.b32 [%slot], 7; ld.shared.v2.b32 {%x, %y}, [%slot];"
    assert set(simulated(body)) == {7}
    with pytest.raises(SimulationError, match="never written"):
        simulated(f"{body} add.s32 %x, %x, %y;")


COPY = "cp.async.ca.shared.global [%slot], [%source], 4; cp.async.commit_group;"
READ_OTHER_WARP = "xor.b32 %y, %slot, 128; ld.shared.b32 %x, [%y];"
MBARRIER = "setp.eq.b32 %p, %thread, 0; @%p mbarrier.init.shared.b64 [scratch], COUNT; bar.sync 0;"
ARRIVE_AND_WAIT = "mbarrier.arrive.shared.b64 _, [scratch]; mbarrier.try_wait.parity.shared.b64 %p, [scratch], 0;"


def test_a_copy_is_seen_by_all_after_its_wait_and_a_barrier():
    result = simulated(f"{COPY} cp.async.wait_group 0; bar.sync 0; {READ_OTHER_WARP}")
    np.testing.assert_array_equal(result, np.roll(SOURCE, 32))


def test_a_store_with_no_barrier_after_the_loads_gives_wrong_bits():
    body = f"st.shared.b32 [%slot], %thread; bar.sync 0; {READ_OTHER_WARP} BARRIER st.shared.b32 [%slot], 1000;"
    assert 1000 not in simulated(body.replace("BARRIER", "bar.sync 0;"))
    assert 1000 in simulated(body.replace("BARRIER", ""))


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("sin.approx.f32 %x, %x;", "unknown instruction sin.approx.f32"),
        ("add.sat.s32 %x, %x, 1;", "unknown instruction add.sat.s32"),
        ("mul.f32 %y, %x, %x; add.f32 %x, %y, %x;", "may or may not fuse"),
        ("mov.u32 %x, %clock;", "unknown name %clock"),
        ("ld.shared.b32 %x, [%slot];", "shared memory is read that was never written"),
        ("ld.global.b32 %x, [%target];", "global memory is read that was never written"),
        ("ld.global.b32 %x, [%source+4];", "global memory is out of bounds"),
        ("st.global.b32 [%target+-4], 0;", "global memory is out of bounds"),
        ("st.shared.b32 [%slot+4], 0;", "shared memory is out of bounds"),
        ("st.shared.b16 [%slot+1], 0;", "not aligned"),
        ("st.global.b32 [%source], 0;", "an operand is overwritten"),
        (f"{COPY} cp.async.wait_group 1; ld.shared.b32 %x, [%slot];", "before the wait for the copy"),
        (f"{COPY} cp.async.wait_group 0; {READ_OTHER_WARP}", "before the wait for the copy"),
        ("setp.lt.u32 %p, %thread, 32; @%p bar.sync 0;", "deadlock"),
        (MBARRIER.replace("COUNT", "65") + ARRIVE_AND_WAIT, "deadlock"),
        (ARRIVE_AND_WAIT, "never initialised"),
    ],
)
def test_errors(body, complaint):
    with pytest.raises(SimulationError, match=complaint):
        simulated(body)
