"""Where the parts of one LSTM cell are among an operator's two or four dozen operands."""

from dataclasses import dataclass

INPUT, FORGET, CELL, OUTPUT = GATES = range(4)


@dataclass(frozen=True)
class LstmOperands:
    """Positions, by gate where each gate has one. Many of the operands may be absent."""

    weights: dict[int, int]
    recurrences: dict[int, int]
    peepholes: dict[int, int]
    biases: dict[int, int]
    projection: int
    projection_bias: int
    states: tuple[int, int]
    norms: dict[int, int]
    aux_weights: dict[int, int]

    @staticmethod
    def at(*, weights: int, states: int, norms: int | None = None, aux: int | None = None) -> "LstmOperands":
        """From the first position of each group."""

        def by_gate(first: int | None) -> dict[int, int]:
            return {} if first is None else {gate: first + gate for gate in GATES}

        peepholes = {INPUT: weights + 8, FORGET: weights + 9, OUTPUT: weights + 10}
        return LstmOperands(
            by_gate(weights),
            by_gate(weights + 4),
            peepholes,
            by_gate(weights + 11),
            weights + 15,
            weights + 16,
            (states, states + 1),
            by_gate(norms),
            by_gate(aux),
        )
