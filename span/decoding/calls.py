"""Calls in a row of a model that is no language model, and that may pass its state or its cache through its caller."""

from collections.abc import Iterator, Mapping, Sequence

from span.backends.executor import create_executor
from span.data.generation import complete_inputs
from span.data.roles import Role, role_of
from span.decoding.feedback import feedback
from span.errors import UsageError
from span.ir.types import Type, is_static
from span.ir.values import Value
from span.module import Module
from span.support.quoting import printable

_MOST_LISTED = 3


class Carrier:
    """`fed` has, for each input of the module that an output of the call before fills, that output's name."""

    def __init__(self, mod: Module) -> None:
        self.mod = mod
        kept = {name: type_ for name, type_ in mod.inputs.items() if role_of(name, type_) in (Role.CACHE, Role.STATE)}
        # The first input is the data, and the first output the result, even where the two look alike.
        others = {name: type_ for name, type_ in list(mod.inputs.items())[1:] if name not in kept}
        self.fed = feedback(others | kept, mod, mod.outputs, guess=False)
        free = [name for name in mod.outputs if name not in self.fed.values()]
        left = {name: type_ for name, type_ in kept.items() if name not in self.fed}
        self.fed |= feedback(left, mod, free[1:] if len(free) > len(left) else free)
        if not self.fed and not mod.state:
            self.fed = _by_type(others, mod, free[1:])

    @property
    def note(self) -> str:
        pairs = [f"{printable(output)} to {printable(name)}" for name, output in self.fed.items()]
        rest = f" and {len(pairs) - _MOST_LISTED} more" if pairs[_MOST_LISTED:] else ""
        return f"fed from each call to the next: {', '.join(pairs[:_MOST_LISTED])}{rest}" if pairs else ""

    def require_memory(self) -> None:
        if not self.fed and not self.mod.state:
            raise UsageError("steps are calls in a row, but the model keeps no state, and no output fits an input")

    def following(self, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> dict[str, Value]:
        """The `inputs` of the next call, with what the last one's `outputs` fill."""
        held = {name: outputs[output] for name, output in self.fed.items()}
        if all(
            is_static(self.mod.inputs[name]) or role_of(name, self.mod.inputs[name]) is not Role.CACHE for name in held
        ):
            return {**inputs, **held}
        # A cache may have grown, and masks and positions follow it.
        data = {name: x for name, x in inputs.items() if role_of(name, self.mod.inputs[name]) is Role.DATA}
        return complete_inputs(self.mod, data | held)

    def calls(self, samples: Sequence[Mapping[str, Value]]) -> Iterator[dict[str, Value]]:
        """The inputs of each call: its sample, with what the call before gives on the interpreter."""
        yield (inputs := dict(samples[0]))
        compiled = create_executor("vm", self.mod).evaluate() if self.fed and samples[1:] else None
        for sample in samples[1:]:
            outputs = dict(zip(self.mod.outputs, compiled.outputs_for((), inputs), strict=True)) if compiled else {}
            yield (inputs := self.following(sample, outputs))


def _by_type(inputs: Mapping[str, Type], mod: Module, outputs: Sequence[str]) -> dict[str, str]:
    """With no names to go by, only an output of the very same type will do."""
    alike = {name: type_ for name in outputs if (type_ := mod.outputs[name]) in inputs.values()}
    return feedback({name: type_ for name, type_ in inputs.items() if type_ in alike.values()}, mod, alike)
