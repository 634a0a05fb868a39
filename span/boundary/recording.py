"""What one run of a model produced. Every debugging tool reads this, and none knows who made it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from span.analysis.quantization import Arithmetic
from span.boundary.store import Store
from span.ir.expr import Expr
from span.ir.spans import Origin
from span.ir.values import Value


class KernelTime(NamedTuple):
    """One kernel of a run, which began `start` seconds into it.

    `nodes` are the source nodes that it computed, by name or by expression, with the one that does most of
    the work first. A kernel that the runtime added for its own reasons has none.
    """

    name: str
    nodes: Sequence[str | Expr]
    seconds: float
    start: float = 0.0


class Recording:
    """One call of a model: its outputs by name, and whatever inner tensors and times the `runner` could give.

    `tensors` pairs the name of a source node with one of its results. A node may appear several times or not at all,
    and nothing is read until a tensor is asked for. A runner that knows its nodes by something other than their
    names says with `key` what that is. `arithmetic` is the coarsest that the runner chose for the file's float32.
    """

    def __init__(
        self,
        runner: str,
        outputs: Mapping[str, Value],
        tensors: Iterable[tuple[str, Value]] = (),
        kernels: Sequence[KernelTime] = (),
        *,
        key: Callable[[Origin], str] = lambda origin: origin.node,
        notes: Sequence[str] = (),
        arithmetic: Arithmetic = "float32",
    ) -> None:
        self.runner = runner
        self.outputs = outputs
        self.kernels = kernels
        self.key = key
        self.notes = notes
        self.arithmetic = arithmetic
        self._unread = tensors
        self._values = Store()
        self._shapes: list[tuple[int, ...]] = []

    def numbers(self, key: str) -> Sequence[int]:
        """The numbers of the tensors that were recorded under a key, in order."""
        return self._numbers.get(key, ())

    @property
    def has_tensors(self) -> bool:
        return bool(self._numbers)

    def shape(self, number: int) -> tuple[int, ...]:
        return self._shapes[number]

    def tensor(self, number: int) -> Value:
        return self._values[number]

    @cached_property
    def _numbers(self) -> dict[str, list[int]]:
        numbers = defaultdict(list)
        for number, (key, value) in enumerate(self._unread):
            self._values[number] = value
            self._shapes.append(getattr(value, "shape", ()))
            numbers[key].append(number)
        self._unread = ()
        return numbers


# A model that is ready to run. It takes the inputs by name, and carries any state from call to call.
Session: TypeAlias = Callable[[Mapping[str, Value]], Recording]
