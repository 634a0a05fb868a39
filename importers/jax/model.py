"""A model as a module of StableHLO and the arguments that it is called with, whichever form it came in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from span.ir.dims import DimLike
from span.ir.dtypes import Array, DType

_SUBSCRIPT = re.compile(r"""\[(?:'([^']*)'|"([^"]*)"|<flat index (\d+)>|([^\]]*))\]""")


class Argument(NamedTuple):
    """One leaf of the function's arguments. Whatever is left out here is as the module has it.

    `symbols` holds, for each axis, the name of its size if it has one. With `data` it is a weight, or the first value
    of state. The module has no parameter for an argument that is `unused`, which therefore needs its own type.
    """

    name: str = ""
    symbols: Sequence[str | None] = ()
    data: Array | None = None
    unused: tuple[Sequence[DimLike], DType] | None = None


@dataclass(frozen=True)
class Model:
    """`content` is MLIR. Without `arguments`, they are the parameters of its function.

    The last results of that function are the next values of the `state`, which names some of the arguments.
    """

    content: bytes
    title: str
    arguments: Sequence[Argument] | None = None
    platforms: Sequence[str] = ()
    output_names: Sequence[str] = ()
    state: Sequence[str] = field(default_factory=tuple)


def dotted(path: str) -> str:
    """A leaf's path in a pytree, such as `params['dense'][0]`, as `params.dense.0`."""
    return _SUBSCRIPT.sub(lambda key: "." + next(filter(None, key.groups()), ""), path).removeprefix(".")


def output_name(path: str) -> str:
    """A result goes by its path, and a tuple's fields as those of every module do."""
    name = dotted(path)
    return "output" if not name else f"output_{name}" if name[0].isdigit() else name
