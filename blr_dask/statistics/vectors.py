"""Operations on four adjacent numbers as one vector, for compiled loops. Numba vectorises only long loops."""

from typing import Any

from llvmlite import ir
from numba import extending, types

_FOUR, _SIXTEEN = (ir.VectorType(ir.DoubleType(), count) for count in (4, 16))


class _Code:
    """Emits an intrinsic's instructions. Arrays are C-ordered float64, and places count their elements."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context = context
        self.builder = builder
        self.types = signature.args
        self.arguments = arguments

    def pointer(self, number: int, vector: Any = _FOUR) -> Any:
        """To the vector in the array that is argument `number`, at the place that is the next argument."""
        array = self.context.make_array(self.types[number])(
            self.context, self.builder, self.arguments[number]
        )
        return self.builder.bitcast(
            self.builder.gep(array.data, [self.arguments[number + 1]]), vector.as_pointer()
        )

    def load(self, number: int) -> Any:
        return self.builder.load(self.pointer(number), align=8)

    def lanes(self, vector: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(
            vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
        )

    def repeated(self, number: Any) -> Any:
        return self.lanes(
            self.builder.insert_element(ir.Constant(_FOUR, None), number, ir.IntType(32)(0)), [0] * 4
        )

    def add_product(self, place: Any, left: Any, right: Any) -> None:
        product = self.builder.fmul(left, right, flags=["contract"])
        total = self.builder.fadd(self.builder.load(place, align=8), product, flags=["contract"])
        self.builder.store(total, place, align=8)


def _add_scaled(typing: Any, sums: Any, at: Any, values: Any, start: Any, scale: Any) -> Any:
    """sums[at:at + 4] += scale·values[start:start + 4]."""

    def generate(*given: Any) -> None:
        code = _Code(*given)
        code.add_product(code.pointer(0), code.load(2), code.repeated(code.arguments[4]))

    return types.void(sums, types.intp, values, types.intp, types.float64), generate


def _add_outer(typing: Any, sums: Any, at: Any, left: Any, i: Any, right: Any, j: Any) -> Any:
    """sums[at:at + 16] += the outer product of left[i:i + 4] and right[j:j + 4]."""

    def generate(*given: Any) -> None:
        code = _Code(*given)
        rows = code.lanes(code.load(2), [lane // 4 for lane in range(16)])
        code.add_product(code.pointer(0, _SIXTEEN), rows, code.lanes(code.load(4), [0, 1, 2, 3] * 4))

    return types.void(sums, types.intp, left, types.intp, right, types.intp), generate


def _prefer_wide_vectors(typing: Any) -> Any:
    """Let the calling function's loops use 512-bit vectors where the processor has them; LLVM stops at 256."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # llvmlite's own `add` does not know it.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return types.void(), generate


prefer_wide_vectors: Any = extending.intrinsic(_prefer_wide_vectors)
add_scaled: Any = extending.intrinsic(_add_scaled)
add_outer: Any = extending.intrinsic(_add_outer)
