"""Resource variables and hash tables. Their handles exist only at import."""

import contextlib
import itertools
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from importers.common.builder import Builder
from importers.common.nodes import Unsupported
from importers.common.static import static
from span.ir.dims import Shape
from span.ir.dtypes import Array, DType
from span.ir.expr import Constant, Expr

_MOST_STATE_ELEMENTS = 2**28


def state_shape(name: str, shape: Shape) -> list[int]:
    """The shape, if state of that shape may be allocated at import."""
    sizes = [size for size in shape if isinstance(size, int) and size >= 0]
    if len(sizes) != len(shape) or math.prod(sizes) > _MOST_STATE_ELEMENTS:
        raise Unsupported(f"the state {name!r} cannot have the shape {shape}")
    return sizes


@dataclass(eq=False)
class Variable:
    name: str
    initial: Array | None = None


@dataclass(eq=False)
class HashTable:
    keys: Expr | None = None
    values: Expr | None = None


class Resources:
    """The variables become the module's state. What CALL_ONCE assigns to them is their initial value."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._variables: dict[Hashable, Variable] = {}
        self._names: set[str] = set()
        self._initializing = False
        self.tables: dict[int, HashTable] = {}

    def fresh_name(self, wanted: str) -> str:
        candidates = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(len(self._names))))
        name = next(name for name in candidates if name not in self._names)
        self._names.add(name)
        return name

    def variable(self, container: str, name: str) -> Variable:
        if (container, name) not in self._variables:
            self._variables[container, name] = Variable(self.fresh_name(name or "variable"))
        return self._variables[container, name]

    @contextlib.contextmanager
    def initializing(self) -> Iterator[None]:
        self._initializing = True
        try:
            yield
        finally:
            self._initializing = False

    def current(self, variable: Variable) -> Expr | None:
        """Its value, if it has one yet. A variable joins the state only once the model proper uses it."""
        if self._initializing:
            return None if variable.initial is None else Constant(variable.initial)
        if variable.initial is not None:
            self._builder.declare_state(variable.name, variable.initial)
        return self._builder.read_state(variable.name) if variable.name in self._builder.state else None

    def read(self, variable: Variable) -> Expr:
        value = self.current(variable)
        if value is None:
            raise Unsupported(f"it reads the variable {variable.name!r}, which this signature has not given a value")
        return value

    def read_or_zeros(self, variable: Variable, shape: Shape, dtype: DType) -> Expr:
        """For state that a kernel keeps to itself, and that starts at zero."""
        if variable.initial is None:
            variable.initial = np.zeros(state_shape(variable.name, shape), dtype)
        return self.read(variable)

    def assign(self, variable: Variable, value: Expr) -> None:
        if self._initializing:
            variable.initial = static(value, "a variable's first value")
            return
        if self.current(variable) is None:
            # Nothing has read it so far, so any initial value of this rank will do.
            shape = [size if isinstance(size, int) else 0 for size in value.shape]
            self._builder.declare_state(variable.name, np.broadcast_to(np.zeros((), value.dtype), shape))
        self._builder.write_state(variable.name, value)
