"""A node of a TorchScript graph or of an exported program."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from importers.common.nodes import SourceNode
from importers.pytorch.values import without_symbolic
from span.ir.expr import Expr

_AUGMENTED = {f"__i{name}__": f"__{name}__" for name in ("and", "or", "xor", "lshift", "rshift")}


@dataclass(slots=True, eq=False)
class TorchNode(SourceNode):
    """`op_type` is an operator such as "aten::add", and `overload` one of its schemas, such as "Tensor"."""

    framework = "pytorch"
    # Whether its graph says the rank of each result, so that none is left to the sizes in a run.
    has_fixed_ranks: ClassVar[bool] = False

    overload: str = ""

    @property
    def functional_type(self) -> str:
        """The operator that computes what this one writes into its first argument, or `op_type` itself."""
        namespace, _, name = self.op_type.partition("::")
        if namespace != "aten" or not name.endswith("_"):
            return self.op_type
        return f"aten::{_AUGMENTED.get(name, name) if name.endswith('__') else name[:-1]}"

    def settle(self, emitted: bool) -> None:
        """Told once its converter has run, for a name that depends on it."""

    def result_count(self) -> int | None:
        """The length of the list that it gives, where the graph says so."""
        return None

    def result_is_used(self, index: int) -> bool:
        return True

    def operator(self, op_type: str | None = None) -> Any:
        """torch's own object for this operator, or None if torch is absent or does not know it."""
        namespace, _, name = (op_type or self.op_type).partition("::")
        # An operator from another library is only registered if that library, and so torch, is loaded.
        if namespace not in ("aten", "prims") and "torch" not in sys.modules:
            return None
        try:
            import torch

            operator = getattr(getattr(getattr(torch.ops, namespace), name), self.overload or "default")
        except (ImportError, AttributeError, RuntimeError):
            return None
        return operator if isinstance(operator, torch._ops.OpOverload) else None

    def custom_arguments(self, inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The schema says which arguments are tensors and gives the defaults; without it, the values must do."""
        (given,) = inputs
        operator = self.operator()
        if operator is None:
            tensors = [name for name, value in given.items() if value is None or _holds_tensors(value)]
        else:
            schema = operator._schema.arguments
            given = {argument.name: given.get(argument.name, argument.default_value) for argument in schema}
            tensors = [argument.name for argument in schema if "Tensor" in str(argument.type)]
        plain = {name: without_symbolic(value) for name, value in given.items()}
        return [plain.pop(name) for name in tensors], plain


def _holds_tensors(value: Any) -> bool:
    return any(map(_holds_tensors, value)) if isinstance(value, list) else isinstance(value, Expr)
