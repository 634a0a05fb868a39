"""Fixing the symbolic input shapes of a finished module."""

from collections.abc import Mapping, Sequence

from span.errors import InputError
from span.ir.dims import UNKNOWN, Dim, DimLike, as_dim, format_shape, substitute
from span.ir.dtypes import Array
from span.ir.expr import Call, Expr, Var
from span.ir.known import concrete, known_array
from span.ir.types import OptionalType, SequenceType, TensorType, TupleType, Type
from span.ir.values import shape_fits
from span.module import Module, State
from span.passes.rewriting import Rewriter, rewrite


def specialize(mod: Module, shapes: Mapping[str, Sequence[DimLike]]) -> Module:
    """Give inputs these shapes, by fixing or renaming their symbols everywhere."""
    sizes: dict[str, Dim] = {}
    narrowed: dict[Expr, Type] = {}
    inputs = {param.name: param for param in mod.main.params if param.name in mod.inputs}
    for name, shape in shapes.items():
        param = inputs.get(name) or inputs.get(mod.aliases.get(name, name))
        if param is None or not isinstance(param.type, TensorType):
            raise InputError(f"the module has no tensor input {name!r}; it has {', '.join(map(repr, inputs))}")
        narrowed[param] = _narrowed(name, param, shape, sizes)
    done: set[Expr] = set()

    def retyped(expr: Expr, _: Rewriter) -> Expr | None:
        result: Expr
        if expr in done:
            return None
        if isinstance(expr, Var):
            type_ = narrowed.get(expr) or _with_sizes(expr.type, sizes)
            result = Var(expr.name, type_, expr.span, known=_known_with_sizes(expr, sizes))
        elif isinstance(expr, Call) and any(isinstance(value, Type) for value in expr.attrs.values()):
            attrs = {key: _with_sizes(v, sizes) if isinstance(v, Type) else v for key, v in expr.attrs.items()}
            result = Call(expr.op, expr.args, attrs, expr.span)
        else:
            return None
        done.add(result)
        return result

    state = {name: State(_with_sizes(old.type, sizes), old.initial) for name, old in mod.state.items()}
    return rewrite(mod, retyped, keep_types=False).replace(state=state)


def _narrowed(name: str, param: Var, shape: Sequence[DimLike], sizes: dict[str, Dim]) -> TensorType:
    """The type of an input at `shape`. What that makes of its symbols is added to `sizes`."""
    given = tuple(map(as_dim, shape))
    wanted = tuple(
        old if new is UNKNOWN and not isinstance(old, int) else new
        for old, new in zip(param.shape, given, strict=False)
    )
    fits = len(given) == param.rank and shape_fits(param.shape, wanted, sizes)
    if not fits or any(
        old is not UNKNOWN and substitute(old, sizes) != new for old, new in zip(param.shape, wanted, strict=True)
    ):
        raise InputError(
            f"input {name!r} was imported with shape {format_shape(param.shape)}, which cannot become "
            f"{format_shape(given)}; import the source model again with that shape"
        )
    return TensorType(wanted, param.dtype)


def _with_sizes(type_: Type, sizes: Mapping[str, Dim]) -> Type:
    match type_:
        case TensorType():
            return TensorType([substitute(dim, sizes) for dim in type_.shape], type_.dtype)
        case SequenceType(shape=tuple() as shape):
            return SequenceType(tuple(substitute(dim, sizes) for dim in shape), type_.dtype)
        case TupleType():
            return TupleType(tuple(_with_sizes(field, sizes) for field in type_.fields))
        case OptionalType():
            return OptionalType(_with_sizes(type_.element, sizes))
    return type_


def _known_with_sizes(param: Var, sizes: Mapping[str, Dim]) -> Array | None:
    if param.known is None or concrete(param) is not None:
        return param.known
    return known_array([substitute(dim, sizes) for dim in param.known.flat], param.tensor_type)
