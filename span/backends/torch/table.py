"""The table of what torch runs. Whatever is not in it is expanded by legalisation, or refused.

A kernel has the signature of its op, and its annotations say how it takes each operand:

    Tensor            on the device
    int, list[int]    as Python numbers, for sizes and positions
    Tensor | float    as a Python number if it is a scalar that the host has, else on the device
    Any, list[Any]    as it is, for sequences and optionals

It is also given `call` and `device`, if it has keyword parameters of those names.
"""

import enum
import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from torch import Tensor

from span.ir.dtypes import is_float, is_integer
from span.ir.expr import Call
from span.ir.op import Kernel

Condition: TypeAlias = Callable[[Call], bool]
_K = TypeVar("_K", bound=Kernel)


class Role(enum.Enum):
    TENSOR = enum.auto()
    NUMBERS = enum.auto()
    TENSOR_OR_NUMBER = enum.auto()
    AS_IT_IS = enum.auto()


_ROLE_OF_ANNOTATION: dict[object, Role] = {
    annotation: role
    for role, bases in {
        Role.NUMBERS: (int, list[int]),
        Role.TENSOR_OR_NUMBER: (Tensor | float,),
        Role.AS_IT_IS: (Any, list[Any]),
    }.items()
    for base in bases
    for annotation in (base, base | None)
}


class Entry(NamedTuple):
    """The last of `roles` serves any further operands."""

    function: Kernel
    when: Condition | None
    roles: tuple[Role, ...]
    keywords: frozenset[str]

    def role(self, position: int) -> Role:
        return self.roles[min(position, len(self.roles) - 1)]


_entries: dict[str, list[Entry]] = defaultdict(list)


def kernel(*ops: str, when: Condition | None = None) -> Callable[[_K], _K]:
    """Makes a function the kernel of these ops, for the calls that `when` accepts and no earlier kernel does."""

    def register(function: _K) -> _K:
        parameters = inspect.signature(function).parameters.values() if inspect.isfunction(function) else ()
        operands = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL)]
        roles = tuple(_ROLE_OF_ANNOTATION.get(p.annotation, Role.TENSOR) for p in operands)
        keywords = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        for op in ops:
            _entries[op].append(Entry(function, when, roles or (Role.TENSOR,), keywords))
        return function

    return register


def entry_for(call: Call) -> Entry | None:
    return next((entry for entry in _entries.get(call.op.name, ()) if entry.when is None or entry.when(call)), None)


def on_floats(call: Call) -> bool:
    return is_float(call.args[0].dtype)


def on_integers(call: Call) -> bool:
    return is_integer(call.args[0].dtype)
