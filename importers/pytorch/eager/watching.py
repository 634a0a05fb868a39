"""A real call of a module, of which only the writes are watched."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from importers.pytorch.dtypes import is_wrapper
from importers.pytorch.eager.journal import Journal, has_storage
from importers.pytorch.eager.nesting import leaves


class Schema(NamedTuple):
    """`writes` names the arguments that the operator changes. One that `restrides` changes only a shape in place."""

    name: str
    overload: str
    parameters: tuple[str, ...]
    writes: tuple[str, ...]
    restrides: bool
    makes_views: bool
    may_draw: bool

    def named(self, args: Any, kwargs: Any) -> dict[str, Any]:
        given = dict(zip(self.parameters, args, strict=False))
        return given | {name: kwargs[name] for name in self.parameters if name in kwargs} if kwargs else given

    def draws(self, given: dict[str, Any]) -> bool:
        """Dropout draws no random numbers outside training, nor does attention with none."""
        if not self.may_draw or not given.get("train", True):
            return False
        return "dropout_p" not in self.parameters or bool(given.get("dropout_p"))


@functools.cache
def schema_of(operator: Any) -> Schema:
    schema = operator._schema
    restrides = torch.Tag.inplace_view in operator.tags and not schema.name.startswith("aten::resize")
    parameters = tuple(x.name for x in schema.arguments)
    aliases = {x.name: x.alias_info.is_write for x in schema.arguments if x.alias_info}
    # A norm in training updates its statistics, though its schema does not say so.
    writes = () if restrides else tuple(name for name in parameters if aliases.get(name) or name.startswith("running_"))
    makes_views = restrides or not all(aliases.values())
    may_draw = torch.Tag.nondeterministic_seeded in operator.tags
    return Schema(schema.name, schema.overload_name, parameters, writes, restrides, makes_views, may_draw)


def tensors_in(*values: Any) -> list[Any]:
    """Of an operator's arguments or results."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(*value)
    return found


class Watcher(TorchDispatchMode):  # type: ignore[misc]
    """Tells the journal of each write before it happens."""

    supports_higher_order_operators = True

    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self._journal = journal

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled in a call, so no operator needs a guard against that."""
        return False

    def run(self, module: Any, args: Any, kwargs: Any) -> Any:
        """The tensors in the arguments must be copies, which the call may change."""
        for _, tensor in leaves((args, kwargs)):
            self._journal.note_new(tensor)
        with _plainly(), self:
            return module(*args, **kwargs)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(operator, torch._ops.HigherOrderOperator):
            return self._on_functions(operator, args, kwargs)
        if types and any(map(is_wrapper, tensors_in(*args, *kwargs.values()))):
            return self._on_subclass(operator, args, kwargs)
        with torch._C.DisableTorchFunction():
            return self._on_tensors(operator, args, kwargs)

    def _on_functions(self, operator: Any, args: Any, kwargs: Any) -> Any:
        return operator(*args, **kwargs)

    def _on_subclass(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """The subclass turns the operator into others on its inner tensors, and those are seen."""
        if operator.namespace != "aten" or not operator.has_kernel_for_dispatch_key(
            torch._C.DispatchKey.CompositeImplicitAutograd
        ):
            return NotImplemented
        with self:
            return operator.decompose(*args, **kwargs)

    def _on_tensors(self, operator: Any, args: Any, kwargs: Any) -> Any:
        if (schema := schema_of(operator)).writes:
            self._before_writes(schema, schema.named(args, kwargs))
        return self._call(operator, args, kwargs)

    def _call(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """A schema does not always say that a result may be an operand, as that of `dropout` is."""
        result = operator(*args, **kwargs)
        given = {
            tensor.untyped_storage()._cdata for tensor in tensors_in(*args, *kwargs.values()) if has_storage(tensor)
        }
        for tensor in tensors_in(result):
            if has_storage(tensor) and tensor.untyped_storage()._cdata not in given:
                self._journal.note_new(tensor)
        return result

    def _before_writes(self, schema: Schema, given: dict[str, Any]) -> list[Any]:
        written = tensors_in(*map(given.get, schema.writes))
        for tensor in written:
            self._journal.before_write(tensor)
        return written


@contextlib.contextmanager
def _plainly() -> Iterator[None]:
    """Each operator runs by itself: nothing is compiled or fused.

    The fast path of `nn.TransformerEncoder` also leaves padding out, and no graph of the module takes it.
    """
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"), torch.jit.optimized_execution(False):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
