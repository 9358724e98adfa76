"""A *tile*: a byte for each of 256 rows, which a kernel holds in vector registers.

The IR is generic, so it compiles for AVX-512, AVX2 and NEON alike. Positions count bytes from the start of a
C-ordered array, and are never checked.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

TILE = 256

# LLVM would do each operation on a whole tile before the next, and run out of registers. So it gets parts.
_PART = ir.VectorType(ir.IntType(8), 64)
_N_PARTS = TILE // _PART.count
_INDEX = ir.IntType(32)


class _TileType(types.Type):
    pass


_tile = _TileType("Tile")


@register_model(_TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile_type: _TileType) -> None:
        super().__init__(manager, tile_type, ir.ArrayType(_PART, _N_PARTS))


def _repeated(builder: Any, byte: Any) -> Any:
    first = builder.insert_element(_PART(None), byte, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, _PART.count)(None))


def _pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """To the parts of the tile that a call's first two arguments, an array and a position, name."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    first = builder.bitcast(builder.gep(data, [arguments[1]]), _PART.as_pointer())
    return [builder.gep(first, [_INDEX(part)]) for part in range(_N_PARTS)]


@intrinsic
def tile_of(_: Any, byte: Any) -> Any:
    """`byte` for every row."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.pack_array(builder, [_repeated(builder, arguments[0])] * _N_PARTS)

    return _tile(types.uint8), generate


@intrinsic
def load_tile(_: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        parts = [builder.load(pointer, align=1) for pointer in _pointers(context, builder, *call)]
        return cgutils.pack_array(builder, parts)

    return _tile(array, types.int64), generate


@intrinsic
def store_tile(_: Any, array: Any, position: Any, tile: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for part, pointer in enumerate(_pointers(context, builder, signature, arguments)):
            builder.store(builder.extract_value(arguments[2], part), pointer, align=1)

    return types.void(array, types.int64, tile), generate


@intrinsic
def choose(_: Any, array: Any, position: Any, mask: Any, shift: Any, chosen: Any, other: Any) -> Any:
    """Of two tiles, `chosen` in the rows that pass a test and `other` in the rest.

    A row passes if, for its byte of the tile at `position`, `(byte & mask) + shift` has the top bit set.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        masks, shifts, parts = _repeated(builder, arguments[2]), _repeated(builder, arguments[3]), []
        for part, pointer in enumerate(_pointers(context, builder, signature, arguments)):
            tested = builder.add(builder.and_(builder.load(pointer, align=1), masks), shifts)
            choices = (builder.extract_value(tile, part) for tile in arguments[4:])
            parts.append(builder.select(builder.icmp_signed("<", tested, _PART(None)), *choices))
        return cgutils.pack_array(builder, parts)

    return _tile(array, types.int64, types.uint8, types.uint8, _tile, _tile), generate
