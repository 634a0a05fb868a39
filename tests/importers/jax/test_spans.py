import jax
import jax.numpy as jnp
import pytest
from jax import lax

from importers import from_jax
from importers.common.jax_names import scope_of
from tests.support.importing import op_names
from tests.support.jax_checks import exported, line_of
from tests.support.matching import sample

X = sample(3, 5)


@jax.jit
def shared(x):
    return jnp.tanh(x) + jnp.cos(x)


def model(x):
    with jax.named_scope("first"):
        x = jax.nn.relu(shared(x))
    with jax.named_scope("second"):
        return shared(x)


def imports(function):
    return from_jax(function, example_inputs=X)[0], from_jax(exported(function, X, batched=[0]))[0]


def marked(frame):
    return "".join(char for char, mark in zip(frame.text, frame.underline, strict=False) if mark == "^")


def test_each_use_of_a_function_has_its_own_scope_and_stack():
    for mod in imports(model):
        assert op_names(mod.find("first")) == ["tanh", "cos", "add", "maximum"]
        tanh, cos, _ = mod.find(line_of(model, 4))
        assert (tanh.span.source_name, tanh.span.scope) == ("jit(model)/second/jit(shared)/tanh", "second")
        assert list(map(marked, tanh.span.node.frames))[-2:] == ["shared(x)", "jnp.tanh(x)"]
        assert marked(cos.span.location) == "jnp.cos(x)"
        assert marked(mod.find("first")[-1].span.location) == "jax.nn.relu(shared(x))"
        assert [frame.function for frame in tanh.span.node.frames] == ["model", "shared"]


def test_a_jitted_function_has_the_names_that_xla_shows():
    assert from_jax(shared, example_inputs=X)[0].main.body.span.source_name == "jit(shared)/add"


def twice(x):
    x = lax.cumsum(lax.logistic(x), 1)
    return lax.cumsum(lax.logistic(x), 1)


def test_a_primitive_that_is_lowered_once_has_the_line_of_each_use():
    for mod in imports(twice):
        for offset in (1, 2):
            assert op_names(mod.find(line_of(twice, offset))) == ["sigmoid", "cumsum"]


def test_the_line_that_traced_a_library_function_is_not_its_location():
    for mod in imports(jax.nn.softplus):
        assert [expr.span.location for expr in mod.exprs() if expr.span and expr.span.location] == []


@pytest.mark.parametrize(
    ("path", "scope"),
    [
        ("jit(apply)/Net/block0/jit(relu)", "Net/block0"),
        ("jit(f)/rnn/while/body/closed_call/cell.scan_fn/cell/body", "rnn/cell/body"),
        ("jit(f)/cond/branch_1_fun/attention/attention.project/...a,ab->...b", "attention"),
        ("jit(loss)/transpose(jvp(Net))/vmap()/checkpoint/layers.0", "Net/layers.0"),
        ("jit(f)/cond/mean_while", "cond/mean_while"),
    ],
)
def test_a_scope_holds_only_what_the_model_named(path, scope):
    assert scope_of(path) == scope
