"""Memory that a kernel reaches without being given an array."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types, typing
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

SCRATCH_SIZE = 64

_WORD = ir.IntType(64)


@intrinsic
def number_at(_: Any, address: Any, position: Any, kind: Any) -> Any:
    """The number of the NumPy type `kind` that lies `position` numbers beyond an address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.inttoptr(arguments[0], context.get_data_type(signature.return_type).as_pointer())
        return builder.load(builder.gep(first, [arguments[1]]))

    return kind.instance_type(types.int64, types.int64, kind), generate


@intrinsic
def gather_four(_: Any, address: Any, position: Any, step: Any, kind: Any, floats: Any, place: Any) -> Any:
    """Put the numbers at four positions `step` apart in `floats` from `place` on, converted as one vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        number = context.get_data_type(kind.instance_type)
        pointer = builder.gep(builder.inttoptr(arguments[0], number.as_pointer()), [arguments[1]])
        four = ir.VectorType(number, 4)(None)
        for lane in range(4):
            four = builder.insert_element(four, builder.load(pointer), cgutils.int32_t(lane))
            pointer = builder.gep(pointer, [arguments[2]])
        four = builder.fpext(four, ir.VectorType(ir.DoubleType(), 4))
        data = context.make_array(floats)(context, builder, arguments[4]).data
        builder.store(
            four, builder.bitcast(builder.gep(data, [arguments[5]]), four.type.as_pointer()), align=8
        )

    return types.void(types.int64, types.int64, types.int64, kind, floats, types.int64), generate


@intrinsic
def scratch(_: Any) -> Any:
    """An array of `SCRATCH_SIZE` int64 on the stack. It lasts until the calling kernel returns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.return_type)(context, builder)
        data = cgutils.alloca_once(builder, _WORD, SCRATCH_SIZE)
        populate_array(array, data, [_WORD(SCRATCH_SIZE)], [_WORD(8)], _WORD(8), None)
        return array._getvalue()

    return typing.signature(types.int64[::1]), generate


@intrinsic
def prefetch_at(_: Any, address: Any) -> Any:
    """Fetch a line into the second-level cache. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        operands = builder.inttoptr(arguments[0], cgutils.voidptr_t), *map(cgutils.int32_t, (0, 2, 1))
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), operands)

    return types.void(types.int64), generate
