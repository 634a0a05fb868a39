"""Modelspan: one typed IR for PyTorch, TensorFlow, TFLite and ONNX models, in which every
expression knows the node, module and Python line that it came from."""

from span import ops
from span.backends.executor import create_executor, run
from span.backends.targets import register_target
from span.errors import (
    ConversionError,
    ExecutionError,
    InputError,
    InvalidModelError,
    MissingDependencyError,
    MissingSpanError,
    SpanError,
    TargetError,
    TypeCheckError,
    UnsupportedOpError,
    UsageError,
)
from span.formats import Format, load
from span.ir.expr import Apply, Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, While, const, var
from span.ir.op import register_op
from span.ir.spans import Frame, Origin, Span
from span.ir.types import OptionalType, SequenceType, TensorType, TupleType
from span.ir.visit import ExprMutator, ExprVisitor
from span.module import Module, Quantization, State, structural_equal, verify_span
from span.passes.legalization import legalize
from span.passes.weights import bind_params_by_name
from span.provenance.filler import SpanFiller, set_span

__version__ = "0.1.0"

__all__ = [
    "Apply",
    "Call",
    "Constant",
    "ConversionError",
    "ExecutionError",
    "Expr",
    "ExprMutator",
    "ExprVisitor",
    "Format",
    "Frame",
    "Function",
    "If",
    "InputError",
    "InvalidModelError",
    "MissingDependencyError",
    "MissingSpanError",
    "Module",
    "OptionalType",
    "Origin",
    "Quantization",
    "SequenceType",
    "Span",
    "SpanError",
    "SpanFiller",
    "State",
    "TargetError",
    "TensorType",
    "Tuple",
    "TupleGetItem",
    "TupleType",
    "TypeCheckError",
    "UnsupportedOpError",
    "UsageError",
    "Var",
    "While",
    "bind_params_by_name",
    "const",
    "create_executor",
    "legalize",
    "load",
    "ops",
    "register_op",
    "register_target",
    "run",
    "set_span",
    "structural_equal",
    "var",
    "verify_span",
]
