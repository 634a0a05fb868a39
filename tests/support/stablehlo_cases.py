"""For each operation of StableHLO, modules that hold it, with arguments.

JAX writes those that it can. The rest are written out, and XLA is the authority for all.
"""

import functools
import itertools
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.backend import get_compile_options

from tests.support.jax_checks import exported, leaves
from tests.support.matching import sample

FLOATS = np.float32([-np.inf, -27, -2.5, -1.5, -1, -0.5, -0.0, 0, 0.49999997, 0.5, 1, 2.5, 7, np.inf, np.nan])
INTEGERS = np.int32([-(2**31), -77, -2, -1, 0, 1, 2, 3, 7, 31, 32, 33, 2**31 - 1])
BYTES = np.uint8([0, 1, 2, 7, 8, 9, 127, 128, 200, 255])
TRUTHS = np.array([False, True])
COMPLEX = np.complex64(sample(7) + 1j * sample(7, seed=1))
X, IMAGES = sample(3, 5, 7), sample(2, 9, 7, 3)
_ELEMENTS = {"bool": "i1", "complex64": "complex<f32>"}


class Case(NamedTuple):
    """`make()` gives the text of the module, and what XLA computes from the arguments."""

    make: object
    arguments: list
    in_xla: bool = True

    def by_formula(self, function):
        """For an operation that XLA's CPU lacks. `function` is what the specification says that it computes."""
        return Case(lambda: (self.make(run=False)[0], leaves(function(*self.arguments))), self.arguments, False)


def grid(*vectors):
    return [np.ascontiguousarray(x) for x in np.meshgrid(*vectors)]


def traced(function, *args, batched=(), platform="cpu"):
    """With another `platform` the module has the operation itself, where that for the CPU calls LAPACK."""

    def make():
        text = exported(function, *args, batched=batched, platforms=[platform]).mlir_module()
        return text, leaves(jax.jit(function)(*args))

    return Case(make, list(args))


def tensor(x):
    element = _ELEMENTS.get(x.dtype.name, f"{x.dtype.kind.replace('u', 'ui')}{8 * x.dtype.itemsize}")
    return f"tensor<{''.join(f'{size}x' for size in x.shape)}{element}>"


def written(body, results, *args, after=""):
    """The arguments are %a, %b, ..., their types $a, $b, ..., and the result is %r."""
    types = dict(zip("abcde", map(tensor, args), strict=False))
    listed = [results] if isinstance(results, str) else results
    returned = "%r" if len(listed) == 1 else ", ".join(f"%r#{at}" for at in range(len(listed)))
    parameters = ", ".join(f"%{name}: {type_}" for name, type_ in types.items())
    text = f"""module {{
      func.func public @main({parameters}) -> ({", ".join(listed)}) {{
        {body}
        return {returned} : {", ".join(listed)}
      }}
      {after}
    }}"""
    text = re.sub(r"\$([a-e])\b", lambda name: types[name[1]], text)
    return Case(lambda run=True: (text, run and run_in_xla(text, args)), list(args))


def run_in_xla(text, args):
    device = jax.devices("cpu")[0]
    executable = device.client.compile_and_load(text, [device], get_compile_options(1, 1))
    with jax.enable_x64():
        return leaves(executable.execute([jax.device_put(x, device) for x in args]))


def generic(op, results, *args, attrs="", regions=""):
    names = "abcde"[: len(args)]
    listed = [results] if isinstance(results, str) else results
    operands, types = (", ".join(sigil + name for name in names) for sigil in "%$")
    call = f'%r:{len(listed)} = "stablehlo.{op}"({operands}) {regions} {{{attrs}}}'
    return written(f"{call} : ({types}) -> ({', '.join(listed)})", results, *args)


def each(op, *vectors, arity=1, results="$a"):
    return [generic(op, results, *grid(*[vector] * arity)) for vector in vectors]


def region(*lines, count=2, type_="tensor<f32>", result="tensor<f32>"):
    parameters = ", ".join(f"%x{at}: {type_}" for at in range(count))
    return f"{{ ^bb0({parameters}): {' '.join(lines)} stablehlo.return %y : {result} }}"


def _pooled(x, init, op, window, strides, padding, **dilations):
    return lax.reduce_window(x, init, op, window, strides, padding, **dilations)


def _max_pool(x):
    return _pooled(x, -np.inf, lax.max, (1, 3, 2, 1), (1, 2, 1, 1), "SAME")


def _conv(x, w, **options):
    options = {"window_strides": (1, 1), "padding": "SAME", "dimension_numbers": ("NHWC", "HWIO", "NHWC"), **options}
    return lax.conv_general_dilated(x, w, **options)


def _tall(function, *args):
    """The height is symbolic."""

    def make():
        spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2, 2*half + 1, 7, 3"), "float32")
        return jax.export.export(jax.jit(function))(spec, *args).mlir_module(), leaves(function(IMAGES, *args))

    return Case(make, [IMAGES, *args])


def _solved(left_side, lower, transpose_a, unit_diagonal):
    options = {"left_side": left_side, "lower": lower, "transpose_a": transpose_a, "unit_diagonal": unit_diagonal}
    a = sample(2, 4, 4) + 3 * np.eye(4, dtype="float32")
    b = sample(2, 4, 3) if left_side else sample(2, 3, 4)
    return traced(functools.partial(lax.linalg.triangular_solve, **options), a, b, platform="tpu")


_SUM = f"({region('%y = stablehlo.add %x0, %x1 : tensor<f32>')})"
_ARM = "{{ %y = stablehlo.constant dense<{}> : tensor<i32> stablehlo.return %y : tensor<i32> }}"
_NUMBERED_ARMS = f"({', '.join(map(_ARM.format, range(3)))})"
_SINE_LESS = region("%s = stablehlo.sine %x0 : tensor<f32>", "%y = stablehlo.subtract %s, %x1 : tensor<f32>")
_ALONE = "replica_groups = dense<[[0]]> : tensor<1x1xi64>"
_NORM = "epsilon = 1.0e-2 : f32, feature_index = 1 : i64"
_PER_FEATURE = [sample(5, seed=1), sample(5, seed=2), sample(5, low=0.5, high=2)]
_SQUARE = sample(2, 4, 4)
_DEFINITE = _SQUARE @ _SQUARE.mT + np.eye(4, dtype="float32") + np.triu(sample(4, 4), 1) / 9
_QUANTIZED = "tensor<3x5x7x!quant.uniform<i8:f32, 0.005:-20>>"
_ROUND_TRIP = written(
    f"""%q = stablehlo.uniform_quantize %a : ($a) -> {_QUANTIZED}
        %r = stablehlo.uniform_dequantize %q : ({_QUANTIZED}) -> $a""",
    "$a",
    X,
).by_formula(lambda x: (jnp.clip(jnp.round(x / 0.005) - 20, -128, 127) + 20) * 0.005)
_TOKENS = written(
    """%t = stablehlo.create_token : !stablehlo.token
       %u = stablehlo.after_all %t, %t : !stablehlo.token
       %r, %v = stablehlo.optimization_barrier %a, %u : $a, !stablehlo.token""",
    "$a",
    X,
)
_TUPLES = written(
    """%t = stablehlo.tuple %a, %b : tuple<$a, $b>
       %u = stablehlo.tuple %t : tuple<tuple<$a, $b>>
       %v = stablehlo.get_tuple_element %u[0] : (tuple<tuple<$a, $b>>) -> tuple<$a, $b>
       %r = stablehlo.get_tuple_element %v[1] : (tuple<$a, $b>) -> $b""",
    "$b",
    X,
    BYTES,
)
_ASYNC = written(
    f"""%f = "stablehlo.async_start"(%a) ({{ ^bb0(%x: $a):
          %y = "stablehlo.all_gather"(%x) {{all_gather_dim = 1 : i64, {_ALONE}}} : ($a) -> $a
          stablehlo.return %y : $a
        }}) : ($a) -> !stablehlo.future<$a>
        %r = "stablehlo.async_done"(%f) : (!stablehlo.future<$a>) -> $a""",
    "$a",
    X,
)
_OF_FLOATS = "ceil cbrt floor round_nearest_afz round_nearest_even"
_OF_INEXACT = "cosine exponential exponential_minus_one log log_plus_one logistic rsqrt sine sqrt tan tanh"

CASES = {
    **{op: each(op, FLOATS) for op in _OF_FLOATS.split()},
    **{op: each(op, FLOATS, COMPLEX) for op in _OF_INEXACT.split()},
    **{op: each(op, FLOATS, INTEGERS, COMPLEX) for op in ("negate", "sign")},
    **{op: each(op, INTEGERS, BYTES, np.int64([-1, 0, 2**40 + 5])) for op in ("count_leading_zeros", "popcnt")},
    **{op: each(op, FLOATS, INTEGERS, BYTES, TRUTHS, arity=2) for op in ("add", "maximum", "minimum", "multiply")},
    **{op: each(op, FLOATS, INTEGERS, BYTES, arity=2) for op in ("divide", "remainder", "subtract")},
    **{op: each(op, INTEGERS, BYTES, TRUTHS, arity=2) for op in ("and", "or", "xor")},
    **{
        f"shift_{way}": each(f"shift_{way}", INTEGERS, BYTES, arity=2)
        for way in ("left", "right_arithmetic", "right_logical")
    },
    **{op: [*each(op, FLOATS), *each(op, COMPLEX, results="tensor<7xf32>")] for op in ("abs", "imag", "real")},
    "after_all": [_TOKENS],
    "all_gather": [generic("all_gather", "$a", X, attrs=f"all_gather_dim = 1 : i64, {_ALONE}")],
    "all_reduce": [generic("all_reduce", "$a", X, attrs=_ALONE, regions=_SUM)],
    "all_to_all": [
        generic("all_to_all", "$a", X, attrs=f"split_dimension = 0, concat_dimension = 1, split_count = 1, {_ALONE}")
    ],
    "async_done": [_ASYNC],
    "async_start": [_ASYNC],
    "atan2": each("atan2", FLOATS, arity=2),
    "batch_norm_grad": [generic("batch_norm_grad", ["$a", "$b", "$b"], X, *_PER_FEATURE, X[::-1].copy(), attrs=_NORM)],
    "batch_norm_inference": [generic("batch_norm_inference", "$a", X, sample(5), *_PER_FEATURE, attrs=_NORM)],
    "batch_norm_training": [generic("batch_norm_training", ["$a", "$b", "$b"], X, *_PER_FEATURE[:2], attrs=_NORM)],
    "bitcast_convert": [
        traced(functools.partial(lax.bitcast_convert_type, new_dtype=dtype), x)
        for x, dtype in [
            (X, "int32"),
            (X, "int8"),
            (INTEGERS, "uint32"),
            (BYTES.reshape(5, 2), "float16"),
            (BYTES, "int4"),
        ]
    ],
    "broadcast": [generic("broadcast", "tensor<2x4x3x5x7xf32>", X, attrs="broadcast_sizes = array<i64: 2, 4>")],
    "broadcast_in_dim": [
        generic(
            "broadcast_in_dim", "tensor<2x7x4x3x5xf32>", X[:, :1], attrs="broadcast_dimensions = array<i64: 3, 4, 1>"
        )
    ],
    "case": [traced(lambda at, x: lax.switch(at, [jnp.sin, jnp.cos, jnp.tanh], x), np.int32(at), X) for at in range(3)]
    + [traced(lambda flag, x: lax.cond(flag, jnp.sin, jnp.cos, x), flag, X) for flag in TRUTHS]
    + [generic("case", "tensor<i32>", np.int32(at), regions=_NUMBERED_ARMS) for at in (-1, 5)],
    "cholesky": [
        traced(lambda a: lax.linalg.cholesky(a, symmetrize_input=False), _DEFINITE, platform="tpu"),
        written(
            """%u = stablehlo.cholesky %a, lower = false : $a
               %r = stablehlo.multiply %u, %b : $a""",
            "$a",
            _DEFINITE,
            np.triu(np.ones_like(_DEFINITE)),
        ),
    ],
    "clamp": each("clamp", FLOATS[:-1], INTEGERS, arity=3),
    "collective_broadcast": [generic("collective_broadcast", "$a", X, attrs=_ALONE).by_formula(lambda x: x)],
    "collective_permute": [
        generic("collective_permute", "$a", X, attrs=f"source_target_pairs = {pairs}")
        for pairs in ("dense<0> : tensor<1x2xi64>", "dense<> : tensor<0x2xi64>")
    ],
    "compare": [
        traced(lambda a, b: [f(a, b) for f in (lax.eq, lax.ne, lax.ge, lax.gt, lax.le, lax.lt)], *grid(x, x))
        for x in (FLOATS, INTEGERS, BYTES, TRUTHS)
    ],
    "complex": [traced(lax.complex, X, X[::-1].copy())],
    "composite": [traced(lambda x: lax.composite(lambda x, *, by: jnp.sin(x) * by, "my.wave")(x, by=2.5), X)],
    "concatenate": [traced(lambda a, b: jnp.concatenate([a, b, a], 1), X, X[:, :2])],
    "constant": [
        traced(functools.partial(lambda value, x: (x, jnp.asarray(value)), value), X)
        for dtype in ("bfloat16", "float8_e4m3fn", "int4", "uint4", "complex64", "bool", "float16", "uint16")
        for value in (
            np.abs(sample(2, 3) * 7).astype(dtype),
            np.abs(sample(11, 13) * 7).astype(dtype),
            np.ones((2, 3), dtype),
        )
    ],
    "convert": [
        traced(lambda x: [x.astype(t) for t in ("int32", "uint32", "uint8", "int8", "bool", "float16", "complex64")], x)
        for x in (np.concatenate([FLOATS, np.float32([300, 2**31, 2**31 - 128, 2**32, -3e9])]), INTEGERS, TRUTHS)
    ],
    "convolution": [
        traced(functools.partial(_conv, **options), IMAGES, sample(3, 2, 3 // options.get("feature_group_count", 1), 6))
        for options in (
            {"window_strides": (2, 1), "rhs_dilation": (1, 2)},
            {"feature_group_count": 3, "padding": [(-1, 2), (0, 1)]},
            {"lhs_dilation": (2, 3), "padding": [(2, 3), (0, -1)], "rhs_dilation": (2, 1)},
            {"lhs_dilation": (2, 1), "padding": [(1, 1), (4, 0)], "feature_group_count": 3},
            {"lhs_dilation": (2, 2), "padding": [(1, 1), (0, 0)], "window_strides": (3, 1)},
            {"batch_group_count": 2},
        )
    ],
    "create_token": [_TOKENS],
    "cross-replica-sum": [generic("cross-replica-sum", "$a", X, attrs=_ALONE)],
    "dot": [generic("dot", "tensor<5x3xf32>", X[0], sample(7, 3)), generic("dot", "tensor<f32>", X[0, 0], X[1, 1])],
    "dot_general": [
        traced(lambda a, b: jnp.einsum("bik,kbj->jbi", a, b), X, sample(7, 3, 2)),
        traced(lambda a: jnp.dot(a, a.T, preferred_element_type="int32"), np.int8(X[0] * 127)),
    ],
    "dynamic_broadcast_in_dim": [traced(lambda x: jnp.broadcast_to(x[:, :1], (2, *x.shape)), X, batched=[0])],
    "dynamic_conv": [_tall(functools.partial(_conv, window_strides=(3, 2)), sample(3, 2, 3, 4))],
    "dynamic_gather": [traced(lambda x, at: x[:, at], X, np.int32([4, -1, 9]), batched=[0])],
    "dynamic_iota": [traced(lambda x: x + jnp.arange(x.shape[0])[:, None, None], X, batched=[0])],
    "dynamic_pad": [
        traced(lambda x: lax.pad(x, 2.0, [(x.shape[0], -1, 1), (0, 0, 0), (1, 2, x.shape[0])]), X, batched=[0])
    ],
    "dynamic_reshape": [traced(lambda x: x.reshape(-1, 7), X, batched=[0])],
    "dynamic_slice": [
        traced(lambda x, at: lax.dynamic_slice(x, (at, 1, at), (2, 3, 7)), X, np.int32(at)) for at in (0, 9)
    ],
    "dynamic_update_slice": [
        traced(lambda x, at: lax.dynamic_update_slice(x, -x[:2, :3], (at, 1, at)), X, np.int32(at)) for at in (0, 9)
    ],
    "einsum": [generic("einsum", "tensor<2x3x5xf32>", X, sample(7, 2), attrs='einsum_config = "abc,cd->dab"')],
    "fft": [
        traced(function, X)
        for function in (
            jnp.fft.rfftn,
            lambda x: jnp.fft.ifft2(jnp.fft.fft(x)),
            lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x), (5, 7)),
            lambda x: jnp.fft.irfft(jnp.fft.rfft(x)),
        )
    ],
    "gather": [
        traced(
            lambda x, at: (x[at], x[:, at, at], jnp.take_along_axis(x, at[:, None, None], 1)), X, np.int32([4, -1, 0])
        )
    ],
    "get_dimension_size": [traced(lambda x: x / x.shape[0], X, batched=[0])],
    "get_tuple_element": [_TUPLES],
    "if": [
        written(
            """%r = "stablehlo.if"(%a) ({ stablehlo.return %b : $b }, {
                 %n = stablehlo.negate %b : $b
                 stablehlo.return %n : $b
               }) : ($a) -> $b""",
            "$b",
            flag,
            X,
        )
        for flag in TRUTHS
    ],
    "iota": [generic("iota", "tensor<3x4x2xf32>", attrs="iota_dimension = 1")],
    "is_finite": each("is_finite", FLOATS, results=f"tensor<{len(FLOATS)}xi1>"),
    "map": [
        generic(
            "map",
            "$a",
            X,
            X[::-1].copy(),
            attrs="dimensions = array<i64: 0, 1, 2>",
            regions=f"({_SINE_LESS})",
        )
    ],
    "not": each("not", INTEGERS, TRUTHS),
    "optimization_barrier": [traced(lax.optimization_barrier, X)],
    "pad": [traced(lambda x: lax.pad(x, 2.0, [(1, -1, 1), (0, 0, 0), (-2, 2, 3)]), X)],
    "partition_id": [generic("partition_id", "tensor<ui32>")],
    "power": each("power", FLOATS, np.int32([-3, -2, -1, 1, 2, 5]), arity=2),
    "real_dynamic_slice": [
        traced(
            lambda x, at: (x[1:, ::2], lax.dynamic_slice(x, (0, at, 1), (x.shape[0], 2, 3))),
            X,
            np.int32(9),
            batched=[0],
        )
    ],
    "reduce": [
        traced(lambda x: (x.sum((0, 2)), x.max(1), x.prod(0), (x > 0).any(1), lax.reduce(x, 0.5, lax.min, [2])), X),
        traced(lambda x: (jnp.argmax(x, 0), jnp.argmin(x, 1)), np.random.default_rng(0).choice(FLOATS, (5, 9))),
        traced(lambda x: lax.reduce(x, np.int32(0), lax.bitwise_xor, [0]), INTEGERS),
    ],
    "reduce_precision": [
        traced(
            lambda x: [lax.reduce_precision(x, *bits) for bits in ((5, 2), (8, 7), (3, 23), (4, 0))],
            np.concatenate([FLOATS, np.float32([1.125, 1.375, 6e-5, 6.2e-5, -1e-7, 57344, 61440]), X.ravel() * 20]),
        )
    ],
    "reduce_scatter": [generic("reduce_scatter", "$a", X, attrs=f"scatter_dimension = 1, {_ALONE}", regions=_SUM)],
    "reduce_window": [
        traced(_max_pool, IMAGES),
        traced(lambda x: _pooled(x, 0.0, lax.add, (1, 1, 3, 2), (1, 1, 2, 1), "SAME"), IMAGES),
        traced(lambda x: _pooled(x, np.inf, lax.min, (2, 2, 3), (1, 2, 1), "VALID", base_dilation=(1, 2, 1)), X),
        traced(lambda x: (lax.cumsum(x, 1), lax.cumprod(x, 2, reverse=True), lax.cummax(x, 1)), X),
    ],
    "replica_id": [generic("replica_id", "tensor<ui32>")],
    "reshape": [traced(lambda x: x.reshape(7, 15), X)],
    "reverse": [traced(lambda x: jnp.flip(x, (0, 2)), X)],
    "rng_bit_generator": [
        traced(
            functools.partial(lax.rng_bit_generator, shape=shape, dtype=dtype, algorithm=algorithm),
            np.uint32([0x89ABCDEF, 5, 2**32 - 2, 4]),
        )
        for algorithm in lax.RandomAlgorithm
        for shape, dtype in (((12,), "uint32"), ((3, 5), "uint32"), ((4, 6), "uint32"))
    ],
    "scatter": [
        traced(
            lambda x, at: (x.at[at].add(1.5), x.at[:, at].max(0.2), x.at[1, at[:2]].set(x[0, :2])),
            X,
            np.int32([1, 7, 1]),
        ),
    ],
    "select": [traced(lax.select, *grid(TRUTHS, FLOATS, FLOATS))],
    "select_and_scatter": [traced(jax.grad(lambda x: (_max_pool(x) ** 2).sum()), np.round(IMAGES * 3))],
    "slice": [traced(lambda x: lax.slice(x, (1, 0, 2), (3, 5, 7), (1, 2, 3)), X)],
    "sort": [
        traced(
            lambda x: (jnp.sort(x, 0), jnp.argsort(x, descending=True)), np.random.default_rng(0).choice(FLOATS, (5, 9))
        ),
        traced(lambda x: lax.sort((jnp.round(x), x[::-1]), 1, num_keys=2), X),
    ],
    "transpose": [traced(lambda x: x.transpose(2, 0, 1), X)],
    "triangular_solve": [_solved(*flags) for flags in itertools.product([False, True], repeat=4)],
    "tuple": [_TUPLES],
    "unary_einsum": [
        generic("unary_einsum", "tensor<7x3xf32>", X, attrs='einsum_config = "abc->ca"').by_formula(
            lambda x: x.sum(1).T
        )
    ],
    "uniform_dequantize": [_ROUND_TRIP],
    "uniform_quantize": [_ROUND_TRIP],
    "while": [traced(lambda x: lax.while_loop(lambda y: y.max() < 40, lambda y: y * 2 + x, x), X)],
}
