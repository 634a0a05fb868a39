"""The memory that exported C needs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Footprint:
    """In bytes. `tensors` are the inputs and outputs. The code and its stack depend on the compiler."""

    weights: int
    arena: int
    state: int
    tensors: int

    @property
    def ram(self) -> int:
        return self.arena + self.state + self.tensors

    def __str__(self) -> str:
        return (
            f"flash: {self.weights:,} bytes of weights, plus the code\n"
            f"RAM:   {self.ram:,} bytes (arena {self.arena:,}, state {self.state:,}, "
            f"inputs and outputs {self.tensors:,}), plus the stack"
        )
