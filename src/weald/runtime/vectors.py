"""Two vector types for kernels: a quad of four float64, and an octet of eight int32.

Both take `+ - * < <= > ==`, `min` and `max` lane by lane, with a vector or a number on the right; quads take
`/` too, and octets `&` and `>>`. A comparison gives 0 or 1 in each lane, so that of such flags `a > b`
means a and not b. The IR is generic, so it compiles for AVX-512, AVX2 and NEON alike.

A kernel that reads or writes a vector is compiled without unrolling. Most of its loops are short, and there
the remainder of an unrolled loop is one more branch to guess.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

QUAD, OCTET = 4, 8

_INDEX = ir.IntType(32)
_FLAGGED_FIRST = bytes(
    index for bits in range(2**OCTET) for index in sorted(range(OCTET), key=lambda index: ~bits >> index & 1)
)


class _Vector(types.Type):
    def __init__(self, name: str, lane: Any, lanes: ir.VectorType) -> None:
        self.lane, self.lanes = lane, lanes
        super().__init__(name)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.lanes)


_quad = _Vector("quad", types.float64, ir.VectorType(ir.DoubleType(), QUAD))
_octet = _Vector("octet", types.int32, ir.VectorType(ir.IntType(32), OCTET))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: _Vector) -> Any:
    if given == vector:
        return value
    first = builder.insert_element(
        vector.lanes(None), context.cast(builder, value, given, vector.lane), _INDEX(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, vector.lanes.count)(None))


def _define(operations: list[Any], combine: Callable[[Any, Any, Any], Any]) -> None:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, given = signature.args
        return combine(builder, arguments[0], _as_vector(context, builder, arguments[1], given, vector))

    for operation in operations:
        type_callable(operation)(lambda _: lambda left, right: left if isinstance(left, _Vector) else None)
        lower_builtin(operation, _Vector, types.Any)(lower)


def _instruction(on_quads: str = "", on_octets: str = "") -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: getattr(builder, on_quads if a.type == _quad.lanes else on_octets)(a, b)


def _test(builder: Any, sign: str, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if a.type == _quad.lanes else builder.icmp_signed)(sign, a, b)


def _compare(sign: str) -> Callable[[Any, Any, Any], Any]:
    def compare(builder: Any, a: Any, b: Any) -> Any:
        return (builder.uitofp if a.type == _quad.lanes else builder.zext)(_test(builder, sign, a, b), a.type)

    return compare


def _choose(sign: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: builder.select(_test(builder, sign, a, b), a, b)


_add = _instruction("fadd", "add")
_define([operator.add, operator.iadd], _add)
_define([operator.sub, operator.isub], _instruction("fsub", "sub"))
_define([operator.mul], _instruction("fmul", "mul"))
_define([operator.truediv], _instruction(on_quads="fdiv"))
_define([operator.and_], _instruction(on_octets="and_"))
_define([operator.rshift], _instruction(on_octets="ashr"))
_define([operator.lt], _compare("<"))
_define([operator.le], _compare("<="))
_define([operator.gt], _compare(">"))
_define([operator.eq], _compare("=="))
_define([min], _choose("<"))
_define([max], _choose(">"))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, vector: _Vector) -> Any:
    """Quads are numbered as wholes, and octets by the position of their first lane."""
    builder.function.attributes.add("optsize")
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    if vector == _quad:
        return builder.gep(builder.bitcast(data, vector.lanes.as_pointer()), [arguments[1]])
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.lanes.as_pointer())


def _vector_in(array: Any) -> _Vector:
    return _quad if array.dtype == types.float64 else _octet


@intrinsic
def get(_: Any, array: Any, place: Any) -> Any:
    """The quad `array[place]` of an (n, 4) float64 array, or the octet from `place` on of an int32 array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, _vector_in(array)), align=4)

    return _vector_in(array)(array, types.int64), generate


@intrinsic
def put(_: Any, array: Any, place: Any, value: Any) -> Any:
    """The reverse of `get`. A number fills every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = _as_vector(context, builder, arguments[2], value, _vector_in(array))
        builder.store(lanes, _pointer(context, builder, signature, arguments, _vector_in(array)), align=4)

    return types.void(array, types.int64, value), generate


@intrinsic
def quad(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _quad.lanes(None)
        for index, value in enumerate(arguments):
            lanes = builder.insert_element(lanes, value, _INDEX(index))
        return lanes

    return _quad(*[types.float64] * QUAD), generate


@intrinsic
def octet(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _octet(value), lambda context, builder, _, arguments: _as_vector(
        context, builder, arguments[0], value, _octet
    )


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    return vector.lane(vector, types.int64), lambda _, builder, __, arguments: builder.extract_element(
        *arguments
    )


@intrinsic
def where(_: Any, flags: Any, chosen: Any, other: Any) -> Any:
    """Lane by lane, `chosen` where a vector of `flags` is not 0, and otherwise `other`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        test, *choices = (
            _as_vector(context, builder, *pair, flags) for pair in zip(arguments, signature.args, strict=True)
        )
        return builder.select(_test(builder, "!=", test, flags.lanes(None)), *choices)

    return flags(flags, chosen, other), generate


@intrinsic
def count_from(_: Any, first: Any) -> Any:
    """The octet `first`, `first` + 1, ..."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.add(
            _as_vector(context, builder, arguments[0], first, _octet), _octet.lanes(list(range(OCTET)))
        )

    return _octet(first), generate


@intrinsic
def words_at(_: Any, array: Any, first_byte: Any, stride: Any, rows: Any, place: Any) -> Any:
    """For eight `rows` from `place` on, the four bytes of `array` at `first_byte` + row * `stride`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, numbers = (
            context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 3)
        )
        data = builder.bitcast(data, cgutils.voidptr_t)
        data, numbers, lanes = (
            builder.gep(data, [arguments[1]]),
            builder.gep(numbers, [arguments[4]]),
            _octet.lanes(None),
        )
        for index in map(_INDEX, range(OCTET)):
            row = builder.zext(builder.load(builder.gep(numbers, [index])), arguments[2].type)
            word = builder.bitcast(builder.gep(data, [builder.mul(row, arguments[2])]), _INDEX.as_pointer())
            lanes = builder.insert_element(lanes, builder.load(word, align=1), index)
        return lanes

    return _octet(array, types.int64, types.int64, rows, types.int64), generate


@intrinsic
def put_flagged(_: Any, array: Any, place: Any, values: Any, flags: Any) -> Any:
    """Like `put`, with the flagged lanes of an octet first and any others after. Returns the next `place`.

    `flags` are an octet, or the low eight bits of a number.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits, orders = arguments[3], ir.VectorType(ir.IntType(8), OCTET)
        if flags == _octet:
            bits = builder.bitcast(builder.icmp_signed("!=", bits, _octet.lanes(None)), ir.IntType(OCTET))
            bits = builder.zext(bits, arguments[1].type)
        table = context.insert_unique_const(
            builder.module, "flagged_first", cgutils.make_bytearray(_FLAGGED_FIRST)
        )
        order = builder.load(builder.gep(builder.bitcast(table, orders.as_pointer()), [bits]), align=1)
        order, lanes = builder.zext(order, _octet.lanes), _octet.lanes(None)
        for index in map(_INDEX, range(OCTET)):  # LLVM knows this for a permutation.
            value = builder.extract_element(arguments[2], builder.extract_element(order, index))
            lanes = builder.insert_element(lanes, value, index)
        builder.store(lanes, _pointer(context, builder, signature, arguments, _octet), align=4)
        return builder.add(arguments[1], builder.ctpop(bits))

    return types.int64(array, types.int64, _octet, flags), generate


def _reduction(combine: Callable[..., Any]) -> Any:
    def reduce(_: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            lanes, count = arguments[0], vector.lanes.count
            for step in (4, 2, 1)[count == QUAD :]:
                partners = ir.VectorType(_INDEX, count)([index ^ step for index in range(count)])
                lanes = combine(builder, lanes, builder.shuffle_vector(lanes, lanes, partners))
            return builder.extract_element(lanes, _INDEX(0))

        return vector.lane(vector), generate

    return intrinsic(reduce)


sum_of_lanes = _reduction(_add)
least_lane, greatest_lane = _reduction(_choose("<")), _reduction(_choose(">"))
