"""What every target shares: naming and checking inputs, and carrying state from call to call."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from span.backends.targets import ExecutorKind, Program, Target, get_target
from span.errors import InputError, TargetError, UsageError, counted
from span.ir.dims import Dim
from span.ir.expr import Apply, Control, Expr, Function
from span.ir.types import TupleType, is_static
from span.ir.values import Value, as_value
from span.module import Module, require_module


class CompiledModule:
    """A module ready to be called with its inputs, by position or by name."""

    def __init__(self, mod: Module, program: Program, target: Target) -> None:
        self._mod = mod
        self._program = program
        self._target = target
        self._inputs = mod.inputs
        self.reset()

    def reset(self) -> None:
        """Put the model's state back to its initial value."""
        self._state: dict[str, Value] = {name: state.initial for name, state in self._mod.state.items()}

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """One output as it is; several as a tuple."""
        outputs = self.outputs_for(inputs, named)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def outputs_for(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Value]:
        given = name_inputs(self._mod, inputs, named)
        sizes: dict[str, Dim] = {}
        values = dict(self._state)
        for name, type_ in self._inputs.items():
            values[name] = as_value(given[name], type_, f"input {name!r}", sizes, self._target.native_type)
        result = self._program([values[param.name] for param in self._mod.main.params])
        results = list(result) if isinstance(self._mod.main.body.type, TupleType) else [result]
        count = len(self._mod.output_names)
        self._state = dict(zip(self._state, results[count:], strict=True))
        return results[:count]


class Executor:
    """Holds the choice of kind, target and device. Nothing is compiled until `evaluate`."""

    def __init__(
        self, kind: ExecutorKind, mod: Module | None, device: str, target: str, options: Mapping[str, Any]
    ) -> None:
        if kind not in ("graph", "vm"):
            raise UsageError(f'an executor\'s kind is "graph" or "vm", not {kind!r}')
        if mod is not None:
            require_module(mod)
        self._kind = kind
        self._mod = mod
        self._device = device
        self._target = get_target(target, device)
        self._options = options
        try:
            inspect.signature(self._target.compile).bind(None, kind=kind, device=device, **options)
        except TypeError as error:
            raise UsageError(f"the {target} target's compile function {error}") from None

    def evaluate(self, func: Function | None = None) -> CompiledModule:
        """Compile `func`, or the module's main function."""
        if self._mod is not None and func in (None, self._mod.main):
            mod = self._mod
        elif isinstance(func, Expr):
            mod = Module.from_expr(func)
        else:
            raise UsageError("there is nothing to run: give create_executor a module, or evaluate a Function")
        if self._kind == "graph" and (expr := first_dynamic_expr(mod)):
            trouble = "is control flow" if isinstance(expr, Control) else f"has the type {expr.type}"
            raise TargetError(
                f'the "graph" executor plans for static shapes, but {expr.label} {trouble}; use the "vm" executor',
                expr.span,
            )
        program = self._target.compile(mod.main, kind=self._kind, device=self._device, **self._options)
        return CompiledModule(mod, program, self._target)


def create_executor(
    kind: ExecutorKind, mod: Module | None = None, device: str = "cpu", target: str = "numpy", **options: Any
) -> Executor:
    """An executor of kind "graph" (static shapes, planned ahead) or "vm" (any module).

    `options` go to the target.
    """
    return Executor(kind, mod, device, target, options)


def run(
    mod: Module, inputs: Sequence[Any] | Mapping[str, Any], target: str = "numpy", device: str = "cpu"
) -> list[Value]:
    """Run a module once, from its initial state, and return a value for each output."""
    if not isinstance(inputs, list | tuple | Mapping):
        raise InputError(f"expected the inputs as a list or a dict, got {type(inputs).__name__}")
    compiled = create_executor("vm", mod, device, target).evaluate()
    return compiled.outputs_for((), inputs) if isinstance(inputs, Mapping) else compiled.outputs_for(inputs, {})


def first_dynamic_expr(mod: Module) -> Expr | None:
    """The first expression whose size, or whether it runs at all, cannot be planned ahead."""
    for expr in mod.exprs():
        if not is_static(expr.type) or (isinstance(expr, Control) and not isinstance(expr, Apply)):
            return expr
    return None


def name_inputs(
    mod: Module, positional: Sequence[Any], named: Mapping[str, Any], *, partial: bool = False
) -> dict[str, Any]:
    """Each input's value under its own name, however it was given. With `partial`, some may be missing."""
    names = list(mod.inputs)
    expected = f"{counted(len(names), 'input')} ({', '.join(map(repr, names))})"
    if len(positional) > len(names):
        raise InputError(f"expected {expected}, got {len(positional)}")
    given = dict(zip(names, positional, strict=False))
    accepted = set(names)
    frozen = None
    for key, value in named.items():
        name = key if key in accepted else mod.aliases.get(key, key)
        if name in given:
            raise InputError(f"input {name!r} was given twice")
        if name in accepted:
            given[name] = value
            continue
        frozen = mod.params if frozen is None else frozen
        if key not in frozen:
            raise InputError(f"expected {expected}, got one named {key!r}")
        if frozen[key] is not value:
            raise InputError(
                f"the weight {key!r} is frozen into the module; import with freeze_params=False to vary it"
            )
    if not partial and (missing := [name for name in names if name not in given]):
        raise InputError(f"expected {expected}, got {len(given)}: nothing for {', '.join(map(repr, missing))}")
    return given
