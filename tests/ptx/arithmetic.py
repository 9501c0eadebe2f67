"""The instructions that a thread computes from its own registers."""

import functools
import operator

import numpy as np

from .machine import TYPES
from .syntax import SimulationError, instruction

_INTEGER = r"(?P<kind>[su](16|32|64))"
_BITS = r"(?P<kind>b(16|32|64))"
_ANY = r"(?P<kind>[bsuf](16|32|64))"
_CANONICAL_NAN = 0x7FFFFFFF
_OPERATIONS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs,
    "min": np.minimum, "max": np.maximum, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "not": np.invert, "popc": np.bitwise_count,
}  # fmt: skip


def _read(warps, kind, *operands):
    return [warps.read(x, kind) for x in operands]


def _width(kind):
    return 8 * TYPES[kind].itemsize


@instruction(rf"(?P<name>add|sub|neg|abs|min|max)\.{_INTEGER}")
@instruction(r"(?P<name>and|or|xor|not|popc)\.(?P<kind>pred|b16|b32|b64)")
@instruction(r"(?P<name>neg|abs)\.(?P<kind>f32)")
def elementwise(warps, result, *sources, name, kind):
    warps.write(result, _OPERATIONS[name](*_read(warps, kind, *sources)))


@instruction(r"(?P<name>min|max)\.relu\.s32")
def clamp_at_zero(warps, result, *sources, name):
    warps.write(result, np.maximum(_OPERATIONS[name](*_read(warps, "s32", *sources)), 0))


@instruction(r"(?P<name>add|min|max)\.(?P<kind>[su]16)x2")
def on_halves(warps, result, *sources, name, kind):
    warps.write(result, _OPERATIONS[name](*(x.view(TYPES[kind]) for x in _read(warps, "b32", *sources))).view("u4"))


@instruction(r"abs\.b?f16(?P<is_pair>x2)?")
def without_signs(warps, result, source, *, is_pair):
    [bits] = _read(warps, "b32" if is_pair else "b16", source)
    warps.write(result, bits & (0x7FFF7FFF if is_pair else 0x7FFF))


@instruction(rf"(mul|mad)\.(?P<part>lo|hi|wide)\.{_INTEGER}")
def multiply(warps, result, a, b, addend="0", *, part, kind):
    (a, b), width = _read(warps, kind, a, b), _width(kind)
    if part == "lo":
        product = a * b
    elif part == "wide":
        kind = f"{kind[0]}{2 * width}"
        product = a.astype(TYPES[kind]) * b
    else:
        product = (a.astype(object if width == 64 else TYPES[f"{kind[0]}64"]) * b >> width).astype(a.dtype)
    warps.write(result, product + warps.read(addend, kind))


@instruction(rf"(?P<name>div|rem)\.{_INTEGER}")
def divide(warps, result, a, b, name, kind):
    a, b = _read(warps, kind, a, b)
    remainder = np.fmod(a, b)
    warps.write(result, remainder if name == "rem" else (a - remainder) // b)


@instruction(r"dp4a\.(?P<left>[su])32\.(?P<right>[su])32")
@instruction(r"dp2a\.(?P<half>lo|hi)\.(?P<left>[su])32\.(?P<right>[su])32")
def dot_product(warps, result, a, b, addend, left, right, half=None):
    a, b = (
        warps.read(x, "b32").view(TYPES[kind]).reshape(warps.size, -1).astype(np.int64)
        for x, kind in ((a, left + ("16" if half else "8")), (b, right + "8"))
    )
    warps.write(result, (a * (b[:, 2:] if half == "hi" else b[:, : a.shape[1]])).sum(1) + warps.read(addend, "s32"))


@instruction(r"(?P<name>shl|shr)\.(?P<kind>[bsu](16|32|64))")
def shift(warps, result, value, amount, name, kind):
    value, amount = warps.read(value, kind), np.minimum(warps.read(amount, "u32"), _width(kind)).astype(TYPES[kind])
    warps.write(result, value << amount if name == "shl" else value >> amount)


def _joined(warps, low, high):
    return warps.read(high, "b32").astype(np.uint64) << 32 | warps.read(low, "b32")


@instruction(r"shf\.(?P<side>l|r)\.(?P<mode>wrap|clamp)\.b32")
def funnel_shift(warps, result, low, high, amount, side, mode):
    both, amount = _joined(warps, low, high), warps.read(amount, "u32")
    amount = amount % 32 if mode == "wrap" else np.minimum(amount, 32)
    warps.write(result, both << amount >> 32 if side == "l" else both >> amount)


def _field(warps, start, length, kind):
    """Where a bit field starts, and a mask as long as it is."""
    start, length = (x.astype(TYPES[kind]) for x in _read(warps, "u8", start, length))
    return start, length, ~(~np.zeros_like(length) << length)


@instruction(rf"bfe\.{_INTEGER}")
def extract_field(warps, result, value, start, length, kind):
    start, length, mask = _field(warps, start, length, kind)
    shifted = warps.read(value, kind) >> start
    is_negative = (kind[0] == "s") & (length > 0) & ((shifted >> length - 1) & 1 == 1)
    warps.write(result, np.where(is_negative, shifted | ~mask, shifted & mask))


@instruction(rf"bfi\.{_BITS}")
def insert_field(warps, result, field, value, start, length, kind):
    start, _, mask = _field(warps, start, length, kind)
    warps.write(result, warps.read(value, kind) & ~(mask << start) | (warps.read(field, kind) & mask) << start)


@instruction(rf"clz\.{_BITS}")
def count_leading_zeros(warps, result, value, kind):
    smeared = functools.reduce(lambda x, power: x | x >> (1 << power), range(6), warps.read(value, kind))
    warps.write(result, np.bitwise_count(~smeared))


@instruction(r"prmt\.b32")
def permute_bytes(warps, result, low, high, selectors):
    both, selectors = _joined(warps, low, high)[:, None], warps.read(selectors, "b32")[:, None]
    selectors = selectors >> np.arange(0, 16, 4, np.uint32)
    chosen = (both >> 8 * (selectors & 7)).astype(np.int8)
    warps.write(result, np.where(selectors & 8, chosen >> 7, chosen).view("u4")[:, 0])


@instruction(r"lop3\.b32")
def look_up_bits(warps, result, a, b, c, table):
    a, b, c = ((~x, x) for x in _read(warps, "b32", a, b, c))
    terms = (a[row >> 2] & b[row >> 1 & 1] & c[row & 1] for row in range(8) if int(table, 0) >> row & 1)
    warps.write(result, functools.reduce(np.bitwise_or, terms, warps.read("0", "b32")))


@instruction(r"setp\.(?P<relation>eq|ne|lt|le|gt|ge)\.(?P<kind>[bsu](16|32|64))")
def compare(warps, result, a, b, relation, kind):
    warps.write(result, getattr(operator, relation)(*_read(warps, kind, a, b)))


@instruction(rf"selp\.{_ANY}")
def select(warps, result, a, b, condition, kind):
    warps.write(result, np.where(warps.read(condition, "pred"), *_read(warps, f"b{_width(kind)}", a, b)))


@instruction(rf"mov\.{_ANY}")
@instruction(r"mov\.(?P<kind>pred)")
@instruction(r"cvta\.(param|to\.global|global)\.(?P<kind>u64)")
def move(warps, result, source, kind):
    if isinstance(source, list):
        parts = _read(warps, f"b{_width(kind) // len(source)}", *source)
        warps.write(result, np.stack(parts, 1).view(TYPES[kind])[:, 0])
    elif isinstance(result, list):
        parts = warps.read(source, kind).view(TYPES[f"b{_width(kind) // len(result)}"])
        for index, name in enumerate(result):
            warps.write(name, parts[index :: len(result)])
    else:
        # The assembler merges such copies of an accumulator. So one may be made while its wgmma is in flight, and
        # needs a fence only if its source does.
        is_fenced = source in warps.machine.kernel.widths and source not in warps.unfenced
        warps.write(result, warps.peek(source, kind))
        if is_fenced:
            warps.unfenced.discard(result)
        if source in warps.accumulators:
            warps.accumulators[result] = warps.accumulators[source]


@instruction(r"cvt\.(?P<target>[su](8|16|32|64))\.(?P<kind>[su](8|16|32|64))")
@instruction(r"cvt\.rn\.(?P<target>f32)\.(?P<kind>[su](8|16|32))")
@instruction(r"cvt\.rn\.(?P<target>b?f16)\.(?P<kind>f32)")
@instruction(r"cvt\.(?P<target>f32)\.(?P<kind>b?f16)")
def convert(warps, result, source, target, kind):
    warps.write(result, warps.read(source, kind).astype(TYPES[target]))


@instruction(r"cvt\.rn\.(?P<target>b?f16)x2\.f32")
def convert_pair(warps, result, high, low, target):
    warps.write(result, np.stack(_read(warps, "f32", low, high), 1).astype(TYPES[target]).view("u4")[:, 0])


def _write_float(warps, result, value):
    warps.write(result, np.where(np.isnan(value), _CANONICAL_NAN, value.astype(np.float32).view("u4")))


@instruction(r"(?P<name>add|sub|mul)(?P<mode>\.rn)?\.f32")
def float_operation(warps, result, a, b, name, mode):
    if name == "mul" and not mode:
        warps.fusable_products.add(result)
    elif not mode and warps.fusable_products & {a, b}:
        raise SimulationError("with no rounding modes, the assembler may or may not fuse a product with this sum")
    _write_float(warps, result, _OPERATIONS[name](*_read(warps, "f32", a, b)))


@instruction(r"fma\.rn\.f32")
def fused_multiply_add(warps, result, *sources):
    """The product is exact in float64. Their sum is rounded to odd there, so that rounding twice does no harm."""
    a, b, addend = (x.astype(np.float64) for x in _read(warps, "f32", *sources))
    total = (product := a * b) + addend
    error = (product - (total - (kept := total - product))) + (addend - kept)
    must_move = (np.abs(error) > 0) & (total.view("u8") % 2 == 0)
    _write_float(warps, result, np.where(must_move, np.nextafter(total, np.copysign(np.inf, error)), total))
