"""SIMD vectors and raw pointers for Numba, whose own vectoriser gives up on loops this short.

`Lanes` has the arithmetic and comparison operators, between two vectors or a vector and a number.
LLVM maps it to whatever registers the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_INT = ir.IntType(32)


class Lanes(types.Type):
    """`width` numbers, or truth values, side by side."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


def _inline(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """An intrinsic from its result type, and from `emit(code, *values)` for its instructions."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def typed(*kinds: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                out = emit(_Code(context, builder, signature), *values)
                return context.get_dummy_value() if out is None else out

            return result(*kinds)(*kinds), generate

        # Numba reads the number of arguments off the signature.
        by_count = [
            lambda _, a: typed(a),
            lambda _, a, b: typed(a, b),
            lambda _, a, b, c: typed(a, b, c),
            lambda _, a, b, c, d: typed(a, b, c, d),
        ]
        return intrinsic(by_count[emit.__code__.co_argcount - 2])

    return decorate


class _Code:
    """The instruction builder, with the types of the call being generated."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.ir, self.kinds = context, builder, signature.args
        self.result = context.get_value_type(signature.return_type)

    def spread(self, number: Any, width: int) -> Any:
        single = self.ir.insert_element(ir.VectorType(number.type, width)(None), number, _INT(0))
        return self.ir.shuffle_vector(single, single, ir.VectorType(_INT, width)(None))

    def vectors(self, values: tuple[Any, ...], skip: int = 0) -> list[Any]:
        """`values`, the arguments after the first `skip`, with numbers spread over the lanes."""
        kinds = self.kinds[skip:]
        lanes = _lanes_among(*kinds)
        return [
            value
            if kind == lanes
            else self.spread(self.context.cast(self.ir, value, kind, lanes.dtype), lanes.width)
            for value, kind in zip(values, kinds, strict=True)
        ]

    def llvm(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.ir.call(
            cgutils.get_or_insert_function(self.ir.module, kind, f"llvm.{name}"), values
        )


def _lanes_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Lanes)), None)


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _mask_for(*kinds: Any) -> Lanes:
    return Lanes(types.boolean, _lanes_among(*kinds).width)


def _define(symbol: Any, result: Callable[..., Any], emit: Callable[..., Any]) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_Code(context, builder, signature).vectors(values))

    type_callable(symbol)(lambda _: lambda a, b: result(a, b) if _lanes_among(a, b) else None)
    for number in (Lanes, types.Number, types.Boolean):
        for kinds in {(Lanes, number), (number, Lanes)}:
            lower_builtin(symbol, *kinds)(generate)


for _name, _instruction in [("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")]:
    for _symbol in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        # "contract" allows fused multiply-adds and nothing else: NaN and rounding keep their rules.
        _define(
            _symbol,
            _lanes_among,
            lambda b, x, y, i=_instruction: getattr(b, i)(x, y, flags=["contract"]),
        )
_define(operator.gt, _mask_for, lambda b, x, y: b.fcmp_ordered(">", x, y))
_define(operator.lt, _mask_for, lambda b, x, y: b.fcmp_ordered("<", x, y))
_define(operator.and_, _lanes_among, lambda b, x, y: b.and_(x, y))
_define(operator.or_, _lanes_among, lambda b, x, y: b.or_(x, y))


@_inline(lambda pointer: Lanes(pointer.dtype, 256 // pointer.dtype.bitwidth))
def narrow_zeros(code: _Code, like: Any) -> Any:
    """32 bytes of zeros of the type that `like` points to."""
    return code.result(None)


@_inline(lambda pointer: Lanes(pointer.dtype, 512 // pointer.dtype.bitwidth))
def wide_zeros(code: _Code, like: Any) -> Any:
    """64 bytes of zeros: two registers on most processors, which hides their latency."""
    return code.result(None)


@_inline(lambda lanes: types.intp)
def width(code: _Code, lanes: Any) -> Any:
    return code.result(lanes.type.count)


@_inline(lambda mask, a, b: _lanes_among(a, b))
def where(code: _Code, mask: Any, a: Any, b: Any) -> Any:
    return code.ir.select(mask, *code.vectors((a, b), skip=1))


@_inline(_lanes_among)
def multiply_add(code: _Code, a: Any, b: Any, c: Any) -> Any:
    """a b + c. Of two products in a sum, this says which is fused, and so waits the least."""
    a, b, c = code.vectors((a, b, c))
    return code.llvm(f"fmuladd.{_suffix(a.type)}", a.type, a, b, c)


@_inline(_lanes_among)
def sqrt(code: _Code, a: Any) -> Any:
    return code.llvm(f"sqrt.{_suffix(a.type)}", a.type, a)


@_inline(_lanes_among)
def absolute(code: _Code, a: Any) -> Any:
    return code.llvm(f"fabs.{_suffix(a.type)}", a.type, a)


@_inline(_lanes_among)
def power_of_two(code: _Code, a: Any) -> Any:
    """|a| rounded down to a power of two, by which one can scale without rounding."""
    bits, exponent = (32, 0xFF << 23) if a.type.element == ir.FloatType() else (64, 0x7FF << 52)
    integers = ir.VectorType(ir.IntType(bits), a.type.count)
    return code.ir.bitcast(code.ir.and_(code.ir.bitcast(a, integers), integers(exponent)), a.type)


@_inline(lambda mask: types.boolean)
def any_lane(code: _Code, mask: Any) -> Any:
    bits = code.ir.bitcast(mask, ir.IntType(mask.type.count))
    return code.ir.icmp_unsigned("!=", bits, bits.type(0))


@_inline(lambda lanes: lanes.dtype)
def total(code: _Code, a: Any) -> Any:
    """The sum of the lanes, pairwise."""
    while (half := a.type.count // 2) > 0:
        low, high = (
            ir.VectorType(_INT, half)([start + i for i in range(half)]) for start in (0, half)
        )
        a = code.ir.fadd(code.ir.shuffle_vector(a, a, low), code.ir.shuffle_vector(a, a, high))
    return code.ir.extract_element(a, _INT(0))


@_inline(lambda count, like: _mask_for(like))
def first_lanes(code: _Code, count: Any, like: Any) -> Any:
    """A mask of the first `count` lanes; `count` fits in 32 bits."""
    lanes = like.type.count
    index = ir.VectorType(_INT, lanes)(list(range(lanes)))
    return code.ir.icmp_signed("<", index, code.spread(code.ir.trunc(count, _INT), lanes))


@_inline(lambda pointer, like: like)
def load(code: _Code, pointer: Any, like: Any) -> Any:
    return code.ir.load(code.ir.bitcast(pointer, like.type.as_pointer()), align=1)


@_inline(lambda pointer, lanes: types.none)
def store(code: _Code, pointer: Any, lanes: Any) -> None:
    code.ir.store(lanes, code.ir.bitcast(pointer, lanes.type.as_pointer()), align=1)


@_inline(lambda pointer, mask, others: others)
def load_masked(code: _Code, pointer: Any, mask: Any, others: Any) -> Any:
    """Reads only the lanes in `mask`, and takes the rest from `others`."""
    address = code.ir.bitcast(pointer, others.type.as_pointer())
    return code.llvm(
        f"masked.load.{_suffix(others.type)}.p0", others.type, address, _INT(1), mask, others
    )


@_inline(lambda pointer, mask, lanes: types.none)
def store_masked(code: _Code, pointer: Any, mask: Any, lanes: Any) -> None:
    address = code.ir.bitcast(pointer, lanes.type.as_pointer())
    code.llvm(
        f"masked.store.{_suffix(lanes.type)}.p0", ir.VoidType(), lanes, address, _INT(1), mask
    )


@_inline(lambda address, like: like)
def pointer_at(code: _Code, address: Any, like: Any) -> Any:
    return code.ir.inttoptr(address, like.type)


@_inline(lambda pointer, offset: pointer)
def advance(code: _Code, pointer: Any, offset: Any) -> Any:
    return code.ir.gep(pointer, [offset])


@_inline(lambda pointer, offset: pointer)
def step(code: _Code, pointer: Any, offset: Any) -> Any:
    """`advance`, hidden from the optimiser, which would else unroll until registers run out."""
    kind = ir.FunctionType(pointer.type, [pointer.type])
    return code.ir.asm(kind, "", "=r,0", [code.ir.gep(pointer, [offset])], side_effect=True)


@_inline(lambda pointer, like: types.CPointer(like))
def as_lanes(code: _Code, pointer: Any, like: Any) -> Any:
    """The same memory, which must be aligned to 64 bytes, indexed in whole vectors."""
    return code.ir.bitcast(pointer, code.result)


@_inline(lambda pointer, like: like)
def as_numbers(code: _Code, pointer: Any, like: Any) -> Any:
    """The reverse of `as_lanes`."""
    return code.ir.bitcast(pointer, code.result)


@_inline(lambda pointer: types.CPointer(types.float64))
def as_doubles(code: _Code, pointer: Any) -> Any:
    return code.ir.bitcast(pointer, code.result)


@_inline(lambda pointer: pointer.dtype)
def epsilon(code: _Code, like: Any) -> Any:
    return code.result(2.0**-23 if code.result == ir.FloatType() else 2.0**-52)


@_inline(lambda pointer: pointer.dtype)
def one(code: _Code, like: Any) -> Any:
    """1 in the type that `like` points to: a literal would widen scalar sums to double."""
    return code.result(1.0)


@_inline(lambda pointer: types.CPointer(types.int64))
def as_integers(code: _Code, pointer: Any) -> Any:
    return code.ir.bitcast(pointer, code.result)


@_inline(lambda array: types.none)
def keep_until_here(code: _Code, array: Any) -> None:
    """Numba frees an array after its last use, and does not count pointers into it as uses."""


@_inline(lambda counter, amount: types.int64)
def fetch_and_add(code: _Code, counter: Any, amount: Any) -> Any:
    return code.ir.atomic_rmw("add", counter, amount, "monotonic")


@_inline(lambda address, block, start, stop: types.none)
def call_kernel(code: _Code, address: Any, block: Any, start: Any, stop: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [block.type, start.type, stop.type, block.type])
    code.ir.call(code.ir.inttoptr(address, kind.as_pointer()), [block, start, stop, block])


@_inline(lambda openmp, worker, block, threads: types.none)
def call_in_parallel(code: _Code, openmp: Any, worker: Any, block: Any, threads: Any) -> None:
    """`openmp` is the address of GOMP_parallel, and `worker` that of what each thread runs."""
    kind = ir.FunctionType(ir.VoidType(), [worker.type, block.type, _INT, _INT])
    arguments = [worker, block, code.ir.trunc(threads, _INT), _INT(0)]
    code.ir.call(code.ir.inttoptr(openmp, kind.as_pointer()), arguments)


@_inline(lambda pointer: types.CPointer(types.uint8))
def as_bytes(code: _Code, pointer: Any) -> Any:
    return code.ir.bitcast(pointer, code.result)


@_inline(lambda pointer: types.int64)
def address_of(code: _Code, pointer: Any) -> Any:
    return code.ir.ptrtoint(pointer, code.result)


@_inline(lambda count: types.MemInfoPointer(types.voidptr))
def allocate(code: _Code, count: Any) -> Any:
    """The owner of `count` bytes, aligned to 64. It compiles much faster than `np.empty`."""
    return code.context.nrt.meminfo_alloc_aligned(code.ir, count, 64)


@_inline(lambda owner, like: like)
def memory_of(code: _Code, owner: Any, like: Any) -> Any:
    return code.ir.bitcast(code.context.nrt.meminfo_data(code.ir, owner), like.type)
