"""A cotangent is right if it predicts what any small change of the operands does to the result."""

import pytest

import span
from span import ops
from span.debug.effects.gaps import gap, inner
from span.debug.effects.simulation import Simulation
from span.debug.effects.tape import Tape
from tests.support.verdicts import normal

pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")

IMAGE = (2, 4, 9, 7)
CASES = {
    "broadcast": (lambda a, b: (a - b) * b / (a * a + 1.0), (3, 5), (5,)),
    "activation": (lambda x: ops.gelu(x) + ops.tanh(x), (3, 5)),
    "matmul": (ops.matmul, (2, 1, 3, 5), (4, 5, 2)),
    "vector by matrix": (ops.matmul, (5,), (2, 5, 3)),
    "matrix by vector": (ops.matmul, (2, 3, 5), (5,)),
    "linear": (ops.linear, (2, 3, 5), (4, 5), (4,)),
    "conv": (lambda x: ops.conv(x, normal(6, 2, 3, 2), strides=2, padding="same", groups=2), IMAGE),
    "conv, channels last": (lambda x: ops.conv(x, normal(3, 7, 2, 3), dilations=(1, 2), channels_last=True), IMAGE),
    "average": (lambda x: ops.avg_pool(x, window=3, strides=2, padding=1, ceil_mode=True), IMAGE),
    "maximum": (lambda x: ops.max_pool(x, window=3, strides=2, padding=1), IMAGE),
    "mean": (lambda x: ops.reduce_mean(x, axes=[1, 3]) + ops.reduce_sum(x, axes=[1, 3]), IMAGE),
    "norm": (lambda x: ops.layer_norm(x, axes=[-1], epsilon=1e-5), (3, 5)),
    "attention": (lambda q, k, v: ops.attention(q, k, v, causal=True), (2, 4, 3), (2, 4, 3), (2, 4, 5)),
    "moves": (lambda a, b: ops.pad(ops.concat([a.mT, b], axis=0), [1, 0], [0, 2], 7.0), (3, 5), (2, 3)),
    "gather": (lambda x: ops.gather(x, span.const([2, 0, 2]), axis=1), (3, 5)),
    "split": (lambda x: ops.multiply(*ops.split(x, [2, 2], axis=1)), (3, 4)),
}


def pulled_back(build, shapes, size):
    """The function, its exact arguments, a seed, the tape and the arguments' cotangents, for errors of this size."""
    params = [span.var(f"x{at}", shape) for at, shape in enumerate(shapes)]
    simulation = Simulation(span.Function(params, build(*params)))
    exact = [normal(*shape, seed=at) for at, shape in enumerate(shapes)]
    tape = Tape(simulation)
    tape.record(exact, [x + size * normal(*x.shape, seed=9 + at) for at, x in enumerate(exact)])
    seed = normal(*tape.results[0].shape, seed=5)
    cotangents = dict(tape.backward(seed))
    return simulation, exact, seed, tape, [cotangents[param] for param in params]


@pytest.mark.parametrize("name", CASES)
def test_a_cotangent_predicts_the_effect_of_another_error(name):
    build, *shapes = CASES[name]
    simulation, exact, seed, _, cotangents = pulled_back(build, shapes, 1e-3)
    for at, cotangent in enumerate(cotangents):
        change = 1e-3 * normal(*shapes[at], seed=20)
        moved = simulation.run([x + change if at == place else x for place, x in enumerate(exact)])
        effect = gap(moved, simulation.run(exact))
        assert inner(cotangent, change) == pytest.approx(inner(seed, effect), abs=0.01 * inner(effect, effect) ** 0.5)


@pytest.mark.parametrize("name", [*sorted(CASES.keys() - {"maximum"}), "no rule"])
def test_no_part_of_a_large_error_is_lost_on_the_way_back(name):
    build, *shapes = CASES.get(name, (lambda x: ops.cumprod(x, axis=1), (3, 5)))
    _, _, seed, tape, cotangents = pulled_back(build, shapes, 1.0)
    shares = [
        inner(its, normal(*shape, seed=9 + at)) for at, (its, shape) in enumerate(zip(cotangents, shapes, strict=True))
    ]
    assert sum(shares) == pytest.approx(inner(seed, gap(*tape.results[::-1])), rel=1e-3)
