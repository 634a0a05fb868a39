"""Saving a module."""

import os
from typing import Any

from span.errors import TargetError, UsageError
from span.ir.attributes import freeze
from span.ir.dtypes import STRING, Array, dtype_name
from span.ir.expr import Apply, Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, While
from span.ir.known import concrete
from span.ir.spans import Columns, Frame, Origin, Span
from span.ir.visit import walk
from span.module import Module, require_module
from span.storage.container import aligned, write_container
from span.storage.migrations import Manifest
from span.storage.terms import encode_dim, encode_type, encode_value
from span.support.collector import collector_paused
from span.support.files import atomic_write
from span.text.printer import span_table

# Spelled out, so that renaming a class cannot change the format.
_KINDS: dict[type[Expr], str] = {
    Var: "var",
    Constant: "constant",
    Call: "call",
    Tuple: "tuple",
    TupleGetItem: "field",
    Function: "function",
    If: "if",
    While: "while",
    Apply: "apply",
}


@collector_paused()
def save(mod: Module, path: str | os.PathLike[str]) -> None:
    """Write a `.span` file, which `span.load` reads back. It replaces `path` only once it is whole."""
    require_module(mod)
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"expected the path of a file, got {type(path).__name__}")
    encoder = _Encoder(mod)
    manifest = encoder.manifest()
    with atomic_write(path) as file:
        write_container(file, manifest, encoder.arrays)


class _Encoder:
    def __init__(self, mod: Module) -> None:
        self._mod = mod
        self._spans = span_table(mod)
        self._numbers = {expr: number for number, expr in enumerate(walk([mod.main]))}
        self._frames: dict[tuple[Frame, Columns | None], int] = {}
        self._tensors: list[Any] = []
        self._tensor_numbers: dict[int, int] = {}
        self._offset = 0
        self.arrays: list[Array] = []

    def manifest(self) -> Manifest:
        mod, spans = self._mod, self._spans
        graph = {
            "exprs": [self._expr(expr) for expr in self._numbers],
            "outputs": list(mod.output_names),
            "state": {
                name: {
                    "type": encode_type(state.type),
                    "initial": None if state.initial is None else self._tensor(state.initial),
                }
                for name, state in mod.state.items()
            },
            "aliases": dict(mod.aliases),
            "quantization": {
                name: {field: encode_value(freeze(value)) for field, value in vars(scale).items()}
                for name, scale in mod.quantization.items()
            },
            "origins": [self._origin(origin) for origin in spans.origins],
            "spans": [[span.source_name, *map(self._part, span.parts)] for span in spans.spans],
            "results": [number for number, span in enumerate(spans.spans) if span.is_result],
            "absorbed": [[spans.number(gone), spans.number(kept), relation] for gone, kept, relation in mod.absorbed],
        }
        # They have a table of their own, which a release that knows no columns passes over.
        if columns := [[number, *columns] for (_, columns), number in self._frames.items() if columns]:
            graph["columns"] = columns
        return {**graph, "frames": [frame for frame, _ in self._frames], "tensors": self._tensors}

    def _expr(self, expr: Expr) -> dict[str, Any]:
        try:
            details = self._details(expr)
        except ValueError as error:
            raise TargetError(f"a .span file cannot hold this {expr.label}: {error}", expr.span) from error
        record = {
            "kind": next(kind for cls, kind in _KINDS.items() if isinstance(expr, cls)),
            "operands": [self._numbers[operand] for operand in expr.operands] or None,
            "span": expr.span and self._spans.number(expr.span),
            **details,
        }
        return {key: value for key, value in record.items() if value is not None}

    def _details(self, expr: Expr) -> dict[str, Any]:
        match expr:
            case Call():
                attrs = {name: encode_value(value) for name, value in expr.attrs.items()}
                return {"op": expr.op.name, "attrs": attrs or None}
            case Constant():
                return {"tensor": self._tensor(expr.data), "name": expr.name}
            case Var():
                return {"name": expr.name, "type": encode_type(expr.type), **self._known(expr)}
            case TupleGetItem():
                return {"index": expr.index}
            case Function():
                return {"name": expr.name}
        return {}

    def _known(self, param: Var) -> dict[str, Any]:
        if (value := concrete(param)) is not None:
            return {"tensor": self._tensor(value)}
        return {} if param.known is None else {"dims": [encode_dim(dim) for dim in param.known.flat]}

    def _tensor(self, data: Array) -> int:
        """Constants that share an array share it in the file too."""
        if id(data) not in self._tensor_numbers:
            record: dict[str, Any] = {"dtype": dtype_name(data.dtype), "shape": data.shape}
            if data.dtype == STRING:
                record["strings"] = data.reshape(-1).tolist()
                if not all(isinstance(element, str) for element in record["strings"]):
                    raise ValueError("its elements are Python objects other than strings")
            else:
                record["offset"] = self._offset
                self._offset += aligned(data.nbytes)
                self.arrays.append(data)
            self._tensor_numbers[id(data)] = len(self._tensors)
            self._tensors.append(record)
        return self._tensor_numbers[id(data)]

    def _origin(self, origin: Origin) -> list[Any]:
        frames = [self._frames.setdefault((frame, frame.columns), len(self._frames)) for frame in origin.frames]
        return [origin.id, origin.framework, origin.node, origin.op_type, origin.scope, frames, origin.recovered]

    def _part(self, part: Origin | Span) -> Any:
        return self._spans.origins[part] if isinstance(part, Origin) else {"span": self._spans.number(part)}
