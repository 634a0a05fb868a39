"""The two forms in which a module is compared.

The *plain* form keeps the model's own spelling, but computes in real numbers and sets each bias apart from its layer.
The *normal* form also gives one spelling to what converters spell in several ways. Both are working copies, whose
spans lead back to the module's own expressions.
"""

from collections.abc import Mapping
from functools import cached_property

from span import ops
from span.analysis.quantization import boundary_encodings, is_quantized
from span.debug.diff.dequantizing import MOVES, Rounding, before, in_real_numbers
from span.debug.diff.spellings import CONVOLUTIONS, one_spelling, with_composites
from span.ir.dtypes import FLOAT32, is_integer
from span.ir.expr import Call, Expr, Function, Tuple, Var, const, unpack
from span.ir.spans import Origin, Span
from span.ir.types import TensorType
from span.ir.visit import walk
from span.module import Module, Quantization
from span.ops.shapes import along_axis
from span.passes.common_subexpressions import merge_common_subexpressions
from span.passes.dead_code import project
from span.passes.patterns import is_call
from span.passes.rewriting import Rewriter, first_of, rewrite

# Converters fold these away or spell them out, where they are not kept whole.
_EXPANDED_IF_ONE_SIDED = ("attention", "batch_norm", "einsum", "hard_sigmoid", "rsqrt")


class Forms:
    """`roundings` holds, for each of the module's expressions whose result is quantised, how it is."""

    def __init__(self, mod: Module) -> None:
        self.mod = mod
        self.roundings: dict[Expr, Rounding] = {}
        self._exprs = walk([mod.main])
        self.ops = {expr.label for expr in self._exprs}

    def sources(self, copy: Expr) -> list[Expr]:
        """The module's expressions that one of a form stands for. The first has its value."""
        return [self._exprs[origin.id] for origin in copy.span.origins] if copy.span else []

    @cached_property
    def plain(self) -> Module:
        return rewrite(self._real, _biases_apart, keep_types=False)

    def normal(self, other: "Forms", *, is_conversion: bool) -> Module:
        expanded = [name for name in _EXPANDED_IF_ONE_SIDED if name not in other.ops]
        form = rewrite(with_composites(self._real), first_of(_biases_apart, one_spelling(expanded)), keep_types=False)
        # Two norms of one tensor differ only in what has now been set apart, and a converter computes the rest once.
        return merge_common_subexpressions(form) if is_conversion else form

    @cached_property
    def _real(self) -> Module:
        rule = first_of(project, _one_result_each, in_real_numbers(self._note_rounding))
        mod = rewrite(self._copy(), rule, keep_types=False)
        # Each reader of an integer tensor has dequantised it for itself.
        return merge_common_subexpressions(mod) if self.roundings else mod

    def _copy(self) -> Module:
        """The module with a span of its own on each expression, and with real numbers for inputs and outputs."""
        boundary = boundary_encodings(self.mod) if any(map(is_quantized, self._exprs)) else {}
        encoded = {name: given for name, given in boundary.items() if given.axis is None}
        copies: dict[Expr, Expr] = {}
        params = {param: param for param in self.mod.main.params}
        for at, expr in enumerate(self._exprs[:-1]):
            span = Span("", [Origin("", "", id=at)])
            copies[expr] = copy = expr.with_operands([copies[operand] for operand in expr.operands], span)
            if expr in params and isinstance(copy, Var):
                params[expr] = copy
                if copy.name in encoded and is_integer(copy.dtype):
                    params[expr] = Var(copy.name, TensorType(copy.shape, FLOAT32), span)
                    given = encoded[copy.name]
                    copies[expr] = ops.quantize(params[expr], const(given.scale), const(given.zero_point, copy.dtype))
        body = self._real_outputs(copies[self.mod.main.body], encoded)
        return Module(Function(params.values(), body))

    def _real_outputs(self, result: Expr, encoded: Mapping[str, Quantization]) -> Tuple:
        results = unpack(result)
        for at, name in enumerate(self.mod.outputs):
            if name in encoded and is_integer(results[at].dtype):
                zero_point = const(encoded[name].zero_point, results[at].dtype)
                results[at] = ops.dequantize(results[at], const(encoded[name].scale), zero_point)
        body = Tuple(results)
        # What has been added stands for no expression.
        for made in walk([body]):
            if made.span is None:
                made.span = Span("")
        return body

    def _note_rounding(self, value: Expr, rounding: Rounding) -> None:
        for source in self.sources(before(value, *MOVES))[:1]:
            self.roundings.setdefault(source, rounding)


def _one_result_each(expr: Expr, _: Rewriter) -> Expr | None:
    if is_call(expr, "split", "stack") and expr.op.decomposition and expr.known is None:
        return expr.op.decomposition(*expr.args, **expr.attrs)
    return None


def _biases_apart(expr: Expr, _: Rewriter) -> Expr | None:
    if is_call(expr, *CONVOLUTIONS, "linear") and len(expr.args) > 2:
        axis = 1 if expr.attrs.get("channels_last") is False else -1
        return Call(expr.op, expr.args[:2], expr.attrs) + along_axis(expr.args[2], axis, expr.rank)
    if is_call(expr, "layer_norm", "rms_norm") and len(expr.args) > 1:
        scaled = Call(expr.op, expr.args[:1], expr.attrs) * expr.args[1]
        return scaled + expr.args[2] if expr.args[2:] else scaled
    return None
