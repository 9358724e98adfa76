"""Instructions that Numba does not offer, as generic LLVM IR that compiles for AVX-512, AVX2 and NEON alike.

Positions count elements from the start of a C-ordered array, and are never checked.
"""

import operator
import sys
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_PAIR = ir.VectorType(_I64, 2)


class _PairType(types.Type):
    """Two int64 in a vector register, which add and subtract in one instruction."""


_pair = _PairType("Pair")


@register_model(_PairType)
class _PairModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pair_type: _PairType) -> None:
        super().__init__(manager, pair_type, _PAIR)


def _define_pair_operator(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda left, right: _pair if left == right == _pair else None)
    lower_builtin(operation, _PairType, _PairType)(
        lambda _, builder, __, pairs: getattr(builder, instruction)(*pairs)
    )


_define_pair_operator(operator.add, "add")
_define_pair_operator(operator.iadd, "add")
_define_pair_operator(operator.sub, "sub")


def _address(*call: Any, of: Any = None) -> Any:
    """Of the element that a call's first two arguments, an array and a position, name; in units of `of`."""
    context, builder, signature, arguments = call
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data if of is None else builder.bitcast(data, of.as_pointer()), [arguments[1]])


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


@intrinsic
def make_pair(_: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.insert_element(
            builder.insert_element(_PAIR(None), arguments[0], _I32(0)), arguments[1], _I32(1)
        )

    return _pair(types.int64, types.int64), generate


@intrinsic
def load_pair(_: Any, pairs: Any, position: Any) -> Any:
    """`pairs[position]` of an (n, 2) int64 array, or the 16 bytes from `position` on of a byte array."""

    def generate(*call: Any) -> Any:
        address = _address(*call, of=_PAIR if pairs.dtype == types.int64 else None)
        return call[1].load(call[1].bitcast(address, _PAIR.as_pointer()), align=1)

    return _pair(pairs, types.int64), generate


@intrinsic
def store_pair(_: Any, pairs: Any, position: Any, pair: Any) -> Any:
    def generate(*call: Any) -> None:
        call[1].store(call[3][2], _address(*call, of=_PAIR), align=8)

    return types.void(pairs, types.int64, pair), generate


@intrinsic
def add_pair(_: Any, array: Any, byte: Any, pair: Any) -> Any:
    """Add to the pair that starts at the array's `byte`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, of=ir.IntType(8))
        pointer = builder.bitcast(address, _PAIR.as_pointer())
        builder.store(builder.add(builder.load(pointer, align=16), arguments[2]), pointer, align=16)

    return types.void(array, types.int64, pair), generate


@intrinsic
def transpose_words(_: Any, source: Any, starts: Any, n_words: Any, target: Any, stride: Any) -> Any:
    """Read up to four words of four bytes at each of four `starts`. Word w from start k becomes the int64
    `target[w * stride + k]`, in which each byte is a 16-bit offset for `add_pair`: 16 times its value."""
    words, narrow, wide = ir.VectorType(_I32, 4), *(ir.VectorType(ir.IntType(bits), 16) for bits in (8, 16))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def at(index: int, place: Any, vector: Any) -> Any:
            data = context.make_array(signature.args[index])(context, builder, arguments[index]).data
            return builder.bitcast(builder.gep(data, [place]), vector.as_pointer())

        def mixed(pairs: Any, *orders: list[int]) -> list[Any]:
            return [builder.shuffle_vector(*pair, words(order)) for pair in pairs for order in orders]

        places = cgutils.unpack_tuple(builder, arguments[1])
        rows = [builder.load(at(0, place, words), align=1) for place in places]
        halves = mixed([rows[:2], rows[2:]], [0, 4, 1, 5], [2, 6, 3, 7])
        for w, word in enumerate(mixed([halves[::2], halves[1::2]], [0, 1, 4, 5], [2, 3, 6, 7])):
            with builder.if_then(builder.icmp_signed("<", _I64(w), arguments[2]), likely=True):
                offsets = builder.shl(builder.zext(builder.bitcast(word, narrow), wide), wide([4] * 16))
                builder.store(offsets, at(3, builder.mul(arguments[4], _I64(w)), wide), align=8)

    return types.void(source, UniTuple(types.int64, 4), types.int64, target, types.int64), generate


@intrinsic
def load_word(_: Any, array: Any, byte: Any) -> Any:
    """The four bytes from the array's `byte` on, as an unsigned number."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        pointer = builder.bitcast(_address(context, builder, *call, of=ir.IntType(8)), _I32.as_pointer())
        return builder.zext(builder.load(pointer, align=1), _I64)

    return types.int64(array, types.int64), generate


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    """`array.flat[position]`, without the test for a negative position that slows a hot loop."""

    def generate(*call: Any) -> Any:
        return call[1].load(_address(*call))

    return array.dtype(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, position: Any, value: Any) -> Any:
    def generate(*call: Any) -> None:
        call[1].store(call[3][2], _address(*call))

    return types.void(array, types.int64, array.dtype), generate


@intrinsic
def window(_: Any, array: Any, position: Any) -> Any:
    """The array from `position` on, for the other intrinsics only: its shape is not made to match."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        moved = context.make_array(array)(context, builder, arguments[0])
        moved.data = _address(context, builder, signature, arguments)
        return moved._getvalue()

    return array(array, types.int64), generate


def _prefetch_with(locality: int) -> Any:
    def fetch(_: Any, array: Any, position: Any) -> Any:
        def generate(context: Any, builder: Any, *call: Any) -> None:
            pointer = builder.bitcast(_address(context, builder, *call), cgutils.voidptr_t)
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(locality), _I32(1))

        return types.void(array, types.int64), generate

    return intrinsic(fetch)


# The second leaves the first-level cache to the work in hand.
prefetch, prefetch_for_later = _prefetch_with(3), _prefetch_with(1)


@intrinsic
def float_bits(_: Any, value: Any) -> Any:
    """A float64's bits as an int64. Floats that are not negative keep their order."""
    return types.int64(types.float64), lambda _, builder, __, arguments: builder.bitcast(arguments[0], _I64)


@intrinsic
def bits_float(_: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda _, builder, __, arguments: builder.bitcast(
        arguments[0], ir.DoubleType()
    )


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the processor has it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "llvm.fmuladd.f64", ir.DoubleType(), *arguments)

    return types.float64(types.float64, types.float64, types.float64), generate


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.cttz(
        arguments[0], cgutils.true_bit
    )


@intrinsic
def atomic_load(_: Any, array: Any, position: Any) -> Any:
    def generate(*call: Any) -> Any:
        return call[1].load_atomic(_address(*call), "acquire", 8)

    return types.int64(array, types.int64), generate


def _atomic_update(operation: str) -> Any:
    def update(_: Any, array: Any, position: Any, value: Any) -> Any:
        def generate(*call: Any) -> Any:
            return call[1].atomic_rmw(operation, _address(*call), call[3][2], "acq_rel")

        return types.int64(array, types.int64, types.int64), generate

    update.__name__ = update.__qualname__ = f"atomic_{operation}"
    return intrinsic(update)


# Each returns the value that was there before.
atomic_add, atomic_max, atomic_swap = map(_atomic_update, ["add", "max", "xchg"])


@intrinsic
def yield_processor(_: Any) -> Any:
    def generate(context: Any, builder: Any, *_: Any) -> None:
        _call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", _I32)

    return types.void(), generate


BYTES_AT_ONCE = 64


@intrinsic
def rename_where(_: Any, names: Any, position: Any, values: Any, test: Any) -> Any:
    """For `BYTES_AT_ONCE` bytes from `position`, with test = (shift, mask, cut, old, new), in signed bytes:
    a name that is `old` becomes `new` where `(value + shift) & mask > cut`."""
    vector = ir.VectorType(ir.IntType(8), BYTES_AT_ONCE)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def at(index: int) -> Any:
            data = context.make_array(signature.args[index])(context, builder, arguments[index]).data
            return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())

        def repeated(byte: Any) -> Any:
            first = builder.insert_element(vector(None), byte, _I32(0))
            return builder.shuffle_vector(first, first, ir.VectorType(_I32, BYTES_AT_ONCE)(None))

        shift, mask, cut, old, new = map(repeated, cgutils.unpack_tuple(builder, arguments[3]))
        before, tested = builder.load(at(0), align=1), builder.load(at(2), align=1)
        passes = builder.icmp_signed(">", builder.and_(builder.add(tested, shift), mask), cut)
        changes = builder.and_(passes, builder.icmp_signed("==", before, old))
        builder.store(builder.select(changes, new, before), at(0), align=1)

    return types.void(names, types.int64, values, UniTuple(types.uint8, 5)), generate
