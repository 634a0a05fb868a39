"""Holding an import to JAX."""

import jax
import numpy as np

from importers import from_jax
from tests.support.importing import check_import
from tests.support.matching import OPERATOR


def leaves(tree):
    return [np.asarray(leaf) for leaf in jax.tree.leaves(tree)]


def check_function(function, *args, tolerance=OPERATOR, **options):
    """Import `function` for these arguments, and compare it with its own run under `jax.jit`."""
    expected = leaves(jax.jit(function)(*args))

    def importer(**spans):
        return from_jax(function, example_inputs=args, **options, **spans)

    return check_import(importer, leaves(args), expected, tolerance)


def exported(function, *args, batched=(), **options):
    """The arguments at the positions `batched` get a symbolic first axis, `batch`."""
    (batch,) = jax.export.symbolic_shape("batch")

    def symbolic(x):
        return jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype) if x.ndim else x

    specs = [jax.tree.map(symbolic, arg) if at in batched else arg for at, arg in enumerate(args)]
    return jax.export.export(jax.jit(function), **options)(*specs)


def line_of(function, offset):
    code = function.__code__
    return f"{code.co_filename.rpartition('/')[2]}:{code.co_firstlineno + offset}"
