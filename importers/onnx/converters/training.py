"""One step of an optimiser. The operands are the tensors, then their gradients, then each kind of state."""

from collections.abc import Callable, Sequence

from importers.onnx.converters.operands import choice, scalar
from importers.onnx.table import converter
from span import ops
from span.ir.expr import Expr

_DOMAIN = "ai.onnx.preview.training"


def _each_tensor(
    update: Callable[..., Sequence[Expr]], rate: Expr, step: Expr, operands: Sequence[Expr], kinds: int
) -> list[Expr]:
    count, rest = divmod(len(operands), kinds)
    if rest:
        raise ValueError(f"it takes {kinds} operands for each tensor")
    results = [
        update(*(ops.cast(scalar(value), operands[at].dtype) for value in (rate, step)), *operands[at::count])
        for at in range(count)
    ]
    return [result for kind in zip(*results, strict=True) for result in kind]


@converter(f"{_DOMAIN}::Adagrad", since=1)
def adagrad(
    rate: Expr,
    step: Expr,
    *operands: Expr,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Expr]:
    def update(rate: Expr, step: Expr, x: Expr, gradient: Expr, squares: Expr) -> list[Expr]:
        gradient = x * norm_coefficient + gradient
        squares = squares + gradient * gradient
        return [x - rate / (1 + step * decay_factor) * gradient / (ops.sqrt(squares) + epsilon), squares]

    return _each_tensor(update, rate, step, operands, kinds=3)


@converter(f"{_DOMAIN}::Adam", since=1)
def adam(
    rate: Expr,
    step: Expr,
    *operands: Expr,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Expr]:
    def update(rate: Expr, step: Expr, x: Expr, gradient: Expr, mean: Expr, squares: Expr) -> list[Expr]:
        gradient = x * norm_coefficient + gradient
        mean = mean * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient * gradient * (1 - beta)
        corrected = rate * ops.sqrt(1 - ops.power(beta, step)) / (1 - ops.power(alpha, step))
        moved = x - ops.where(ops.greater(step, 0), corrected, rate) * mean / (ops.sqrt(squares) + epsilon)
        return [moved * (1 - norm_coefficient_post), mean, squares]

    return _each_tensor(update, rate, step, operands, kinds=4)


@converter(f"{_DOMAIN}::Momentum", since=1)
def momentum(
    rate: Expr, step: Expr, *operands: Expr, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Expr]:
    nesterov = choice("mode", mode, {"standard": False, "nesterov": True})

    def update(rate: Expr, step: Expr, x: Expr, gradient: Expr, velocity: Expr) -> list[Expr]:
        gradient = x * norm_coefficient + gradient
        velocity = velocity * alpha + ops.where(ops.greater(step, 0), gradient * beta, gradient)
        return [x - rate * (gradient + velocity * alpha if nesterov else velocity), velocity]

    return _each_tensor(update, rate, step, operands, kinds=3)
