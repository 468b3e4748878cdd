"""A SIMD register of float32 lanes as a numba type. LLVM lowers it to the instructions of the host CPU.

Arrays must be contiguous, and are addressed by flat offset with no bounds checks.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic, models, register_model

LANE_COUNT = 16 if config.CPU_NAME is None and binding.get_host_cpu_features().get("avx512f") else 8
FLOATS_PER_CACHE_LINE = 16

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)


class SimdVectorType(types.Type):
    """The numba type of a register."""


simd_vector_type = SimdVectorType("lanes")


@register_model(SimdVectorType)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _emit_pointer(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """Return a pointer to the element of array `args[0]` at flat offset `args[1]`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), pointee.as_pointer())


def _emit_shuffle(builder: Any, a: Any, b: Any, lane_indices: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, len(lane_indices)), lane_indices))


@intrinsic
def load(typing_context: Any, array: Any, offset: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, signature, args, _VECTOR), align=4)

    return simd_vector_type(array, offset), generate_code


@intrinsic
def store(typing_context: Any, array: Any, offset: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_pointer(context, builder, signature, args, _VECTOR), align=4)

    return types.void(array, offset, simd_vector_type), generate_code


@intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Prefetch the cache line at `offset`. An out-of-bounds offset is safe."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _emit_pointer(context, builder, signature, args, ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # read access, maximum locality, data cache
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, offset), generate_code


@intrinsic
def broadcast(typing_context: Any, value: Any) -> Any:
    """Return `value` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), args[0], _INT(0))
        return _emit_shuffle(builder, first, first, [0] * LANE_COUNT)

    return simd_vector_type(types.float32), generate_code


@intrinsic
def fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        name = f"llvm.fmuladd.v{LANE_COUNT}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)

    return simd_vector_type(simd_vector_type, simd_vector_type, simd_vector_type), generate_code


@intrinsic
def sigmoid(typing_context: Any, x: Any) -> Any:
    """Return 1 / (1 + exp(-x)) to within 1e-6. exp(-x) is the 32nd power of a Taylor polynomial of exp(-x / 32)."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def create_constant(value: float) -> Any:
            return ir.Constant(_VECTOR, [value] * LANE_COUNT)

        reduced_argument = builder.fmul(args[0], create_constant(-1 / 32))
        for comparison, limit in ((">", create_constant(0.5)), ("<", create_constant(-0.5))):
            reduced_argument = builder.select(
                builder.fcmp_ordered(comparison, reduced_argument, limit), limit, reduced_argument
            )
        power = create_constant(1 / 24)
        for coefficient in (1 / 6, 1 / 2, 1, 1):
            power = builder.fadd(builder.fmul(power, reduced_argument), create_constant(coefficient))
        for _ in range(5):
            power = builder.fmul(power, power)
        return builder.fdiv(create_constant(1), builder.fadd(create_constant(1), power))

    return simd_vector_type(simd_vector_type), generate_code


@intrinsic
def store_sums(typing_context: Any, array: Any, offset: Any, registers: Any) -> Any:
    """Store the horizontal sum of each of 4 or 8 `registers`. Reducing them together takes far fewer shuffles."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def add_adjacent_lanes(a: Any, b: Any) -> Any:
            """Within each four lanes: a0 + a1, a2 + a3, b0 + b1, b2 + b3."""
            even = [
                group_start + lane
                for group_start in range(0, LANE_COUNT, 4)
                for lane in (0, 2, LANE_COUNT, LANE_COUNT + 2)
            ]
            odd = [lane + 1 for lane in even]
            return builder.fadd(_emit_shuffle(builder, a, b, even), _emit_shuffle(builder, a, b, odd))

        values = cgutils.unpack_tuple(builder, args[2])
        for _ in range(2):
            values = [add_adjacent_lanes(a, b) for a, b in zip(values[::2], values[1::2], strict=True)]
        total = None
        for group_start in range(0, LANE_COUNT, 4):
            lane_indices = [
                operand_index * LANE_COUNT + group_start + lane
                for operand_index in range(len(values))
                for lane in range(4)
            ]
            partial_sums = _emit_shuffle(builder, values[0], values[-1], lane_indices)
            total = partial_sums if total is None else builder.fadd(total, partial_sums)
        builder.store(total, _emit_pointer(context, builder, signature, args, partial_sums.type), align=4)

    return types.void(array, offset, registers), generate_code
