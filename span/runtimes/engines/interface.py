"""What an engine tells its parent of the model that it opened."""

from collections.abc import Sequence
from typing import NamedTuple


class Port(NamedTuple):
    """An input or an output. A size that is not fixed is None, and so is a dtype that is not a tensor's."""

    name: str
    dtype: str | None = None
    shape: tuple[int | None, ...] = ()
    aliases: Sequence[str] = ()
    optional: bool = False


class Interface(NamedTuple):
    """An engine's `run` takes values by their inputs' positions, and gives a list in the order of `outputs`."""

    runner: str
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    arithmetic: str = "float32"
    resizes: bool = False
