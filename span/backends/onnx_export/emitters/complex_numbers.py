"""Complex values, which ONNX's operators do not take. Each is written as its real and its imaginary part."""

from collections.abc import Callable
from typing import TypeAlias

from span import ops
from span.backends.onnx_export.operators import Site
from span.ir.dims import UNKNOWN
from span.ir.dtypes import BOOL, DType, kind
from span.ir.expr import Call, Expr, Tuple, const, unpack
from span.ir.types import TensorType, TupleType, Type

_Pair: TypeAlias = tuple[Expr, Expr]

# With those that only move elements, the ops that treat the two parts alike and apart.
_LINEAR = frozenset({"add", "subtract", "negative", "where", "reduce_sum", "reduce_mean", "cumsum"})


def is_complex(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.dtype.kind == "c"


def part_type(type_: TensorType) -> TensorType:
    return TensorType(type_.shape, f"float{type_.dtype.itemsize * 4}")


def parts(z: Expr) -> _Pair:
    return ops.real(z), ops.imag(z)


def equal_parts(call: Call) -> list[Expr]:
    """The operands of `make_complex`, each with the result's shape and precision."""
    real, imag = map(ops.elementwise.widen, call.args)
    if real.shape == imag.shape and UNKNOWN not in real.shape:
        return [real, imag]
    if not imag.rank:
        return [real, ops.broadcast_to(imag, ops.shape_of(real))]
    shape = ops.shape_of(real + imag)
    return [ops.broadcast_to(real, shape), ops.broadcast_to(imag, shape)]


def emit_complex(site: Site, call: Call) -> Expr | None:
    """A call with a complex operand or result, in terms of parts."""
    name, args = call.op.name, call.args
    if call.op.moves or name in _LINEAR or call.attrs.get("combine") in ("replace", "add"):
        real, imag = (
            Call(call.op, [part(x) if is_complex(x.type) else x for x in args], call.attrs)
            for part in (ops.real, ops.imag)
        )
        joined = list(map(ops.make_complex, unpack(real), unpack(imag)))
        return Tuple(joined) if isinstance(call.type, TupleType) else joined[0]
    if call.op.shape_value is not None:
        return Call(call.op, [ops.real(args[0])], call.attrs)
    if name == "fft":
        return _fft(site, *args, **call.attrs)
    return _FORMULAS[name](*args, **call.attrs) if name in _FORMULAS else None


def _fft(site: Site, z: Expr, *, axis: int, inverse: bool) -> Expr:
    # DFT wants a batch axis in front, and the parts in a last axis.
    signal = ops.expand_dims(ops.stack(parts(z), -1), axes=[0])
    if site.opset >= 20:
        spectrum = site.node("DFT", signal, None, const(axis + 1), type=signal.type, inverse=inverse)
    else:
        spectrum = site.node("DFT", signal, type=signal.type, axis=axis + 1, inverse=inverse)
    pairs = ops.squeeze(spectrum, axes=[0])
    return ops.make_complex(ops.select(pairs, -1, 0), ops.select(pairs, -1, 1))


def _cast(x: Expr, *, dtype: DType) -> Expr:
    if kind(dtype) != "complex":
        return ops.not_equal(x, 0) if dtype == BOOL else ops.cast(ops.real(x), dtype)
    part = part_type(TensorType((), dtype)).dtype
    if is_complex(x.type):
        return ops.make_complex(*(ops.cast(half, part) for half in parts(x)))
    return ops.make_complex(ops.cast(x, part), 0.0)


def _bilinear(product: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    def formula(z: Expr, w: Expr) -> Expr:
        (a, b), (c, d) = parts(z), parts(w)
        return ops.make_complex(product(a, c) - product(b, d), product(a, d) + product(b, c))

    return formula


def _abs(z: Expr) -> Expr:
    """Scaled by the larger part, so that no square overflows."""
    a, b = map(ops.abs, parts(z))
    large, small = ops.maximum(a, b), ops.minimum(a, b)
    ratio = ops.where(ops.equal(small, large), 1.0, small / large)
    return large * ops.sqrt(1 + ratio * ratio)


def _divide(z: Expr, w: Expr) -> Expr:
    size = ops.abs(w)
    turned = z * ops.make_complex(ops.real(w) / size, -ops.imag(w) / size)
    return ops.make_complex(ops.real(turned) / size, ops.imag(turned) / size)


def _polar(size: Expr, angle: Expr) -> Expr:
    return ops.make_complex(size * ops.cos(angle), size * ops.sin(angle))


def _angle(z: Expr) -> Expr:
    return ops.atan2(ops.imag(z), ops.real(z))


def _power(z: Expr, w: Expr) -> Expr:
    of_zero = ops.cast(ops.equal(w, 0), z.dtype)
    return ops.where(ops.equal(z, 0), of_zero, ops.exp(w * ops.log(z)))


def _either_part(test: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda *values: ops.logical_or(test(*map(ops.real, values)), test(*map(ops.imag, values)))


_FORMULAS: dict[str, Callable[..., Expr]] = {
    "abs": _abs,
    "cast": _cast,
    "divide": _divide,
    "equal": lambda z, w: ops.logical_not(ops.not_equal(z, w)),
    "exp": lambda z: _polar(ops.exp(ops.real(z)), ops.imag(z)),
    "is_inf": _either_part(ops.is_inf),
    "is_nan": _either_part(ops.is_nan),
    "log": lambda z: ops.make_complex(ops.log(ops.abs(z)), _angle(z)),
    "matmul": _bilinear(ops.matmul),
    "multiply": _bilinear(ops.multiply),
    "nonzero": lambda z: ops.nonzero(ops.not_equal(z, 0)),
    "not_equal": _either_part(ops.not_equal),
    "power": _power,
    "sqrt": lambda z: _polar(ops.sqrt(ops.abs(z)), _angle(z) * 0.5),
}
