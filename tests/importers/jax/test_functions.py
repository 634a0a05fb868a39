"""Functions of `jax.numpy` and its neighbours, as they are traced and as they are exported with a symbolic batch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from importers import from_jax
from tests.support.importing import check_import
from tests.support.jax_checks import check_function, exported, leaves
from tests.support.matching import sample

pytestmark = pytest.mark.conformance

X = sample(3, 5, 4)
KEY = np.uint32([7, 11])


def sharded(x):
    mesh = jax.make_mesh((1,), ("data",), (jax.sharding.AxisType.Auto,))
    return lax.with_sharding_constraint(x * 2, jax.NamedSharding(mesh, jax.P("data")))


FUNCTIONS = {
    "activations": lambda x: [
        f(x * 9) for f in (jax.nn.silu, jax.nn.elu, jax.nn.softmax, jax.nn.mish, jax.nn.hard_swish)
    ],
    "attention": lambda x: jax.nn.dot_product_attention(*[x.reshape(-1, 5, 2, 2)] * 3, is_causal=True),
    "chlo": lambda x: (jax.nn.gelu(x, approximate=False), lax.erf(x), jnp.arcsin(x), jnp.sinh(x), jnp.square(x)),
    "decomposed": lambda x: (special.gammaln(x + 2), special.erfinv(x), special.digamma(x + 2), jnp.nextafter(x, 2)),
    "gradient": jax.grad(lambda x: jax.checkpoint(lambda y: jnp.sin(y[:, 1:] * y[:, :1]))(x).max(1).sum()),
    "indexing": lambda x: (
        x[::-1, 1::2],
        x.at[-1, :, 0].set(3),
        jnp.roll(x, 1, 1),
        jnp.tril(x),
        jnp.tile(x, (2, 1, 1)),
    ),
    "integers": lambda x: [f((x * 99).astype("int32"), np.int32(-7)) for f in (jnp.floor_divide, jnp.mod, lax.div)],
    "loops": lambda x: lax.scan(lambda total, row: (total + row, total * row), x[0], x, reverse=True),
    "ordering": lambda x: (lax.top_k(x, 2), jnp.sort(x, 0), jnp.argmin(x, 0), jnp.cumsum(x, 0), jnp.median(x, 1)),
    "padding": lambda x: [jnp.pad(x, ((0, 0), (2, 1), (1, 3)), mode) for mode in ("edge", "reflect", "wrap")],
    "random": lambda x: (jax.random.normal(jax.random.wrap_key_data(KEY), x.shape), jax.random.bernoulli(KEY, x)),
    "resize": lambda x: [jax.image.resize(x, (x.shape[0], 8, 3), method) for method in ("nearest", "cubic")],
    "sharded": sharded,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_matches_jax(name):
    function = FUNCTIONS[name]
    check_function(function, X)
    export = exported(function, X[:1], batched=[0])
    check_import(lambda **options: from_jax(export, **options), [X], leaves(jax.jit(function)(X)))
