"""The few operations of the deep grower that LLVM does not find by itself, as portable vector IR."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

KEYS_AT_ONCE = 16

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


@intrinsic
def add_tally(_: Any, total: Any, part: Any) -> Any:
    """`total += part` for records of four floats, in one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = ir.VectorType(ir.DoubleType(), 4)
        target, source = (builder.bitcast(record, lanes.as_pointer()) for record in arguments)
        summed = builder.fadd(builder.load(target, align=8), builder.load(source, align=8))
        builder.store(summed, target, align=8)

    return types.void(total, part), generate


@intrinsic
def four_bytes_at(_: Any, array: Any, offset: Any) -> Any:
    """The little-endian whole number that starts at any `offset` of an array of bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), _INT32.as_pointer())
        return builder.zext(builder.load(address, align=1), _INT64)

    return types.int64(array, types.int64), generate


@intrinsic
def count_smaller(_: Any, keys: Any, n_keys: Any, first: Any, counts: Any) -> Any:
    """For each of the KEYS_AT_ONCE keys from `first` on, count the smaller among `keys[:n_keys]`.

    Both arrays are int64, and must reach to `first + KEYS_AT_ONCE`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = ir.VectorType(_INT64, KEYS_AT_ONCE)
        source, target = (
            context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 3)
        )

        def from_first(data: Any) -> Any:
            return builder.bitcast(builder.gep(data, [arguments[2]]), lanes.as_pointer())

        these = builder.load(from_first(source), align=8)
        count = cgutils.alloca_once_value(builder, lanes(None))
        with cgutils.for_range(builder, arguments[1]) as loop:
            key = builder.insert_element(
                lanes(None), builder.load(builder.gep(source, [loop.index])), _INT32(0)
            )
            other = builder.shuffle_vector(key, key, ir.VectorType(_INT32, KEYS_AT_ONCE)(None))
            is_smaller = builder.zext(builder.icmp_signed("<", other, these), lanes)
            builder.store(builder.add(builder.load(count), is_smaller), count)
        builder.store(builder.load(count), from_first(target), align=8)

    return types.void(keys, types.int64, types.int64, counts), generate
