"""What a current TensorRT takes: its ONNX parser's list of operators, and what the parser's source takes besides."""

import math

from span.ir.dtypes import dtype_name
from span.ir.expr import Call, Constant
from span.ops.quantized import dynamic_fake_quantize, has_real_form
from span.partition.rules import Accelerator, Rule, other_dtype, require, table, tensor_types

FLOAT_FUNCTIONS = """
    exp expm1 log log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf floor ceil round
    sigmoid silu softplus hard_sigmoid hard_swish leaky_relu prelu elu gelu
"""

_FLOATS = ("float32", "float16", "bfloat16")
_NUMBERS = (*_FLOATS, "int32", "int64")
_VALUES = (*_NUMBERS, "bool")
# A complex tensor exports as two of floats.
_COMPLEX = "complex64"
_MOST_DIMENSIONS = 8
_LARGEST_WINDOW = 100_000
_LARGEST_K = 3840


def _takes(*dtypes: str, complex_too: bool = False) -> Rule:
    """The rule for the dtype of an op's data, which is its first operand unless that is a condition or a shape."""

    def rule(call: Call) -> str | None:
        other = other_dtype(
            [call if call.op.name in ("where", "random_uniform", "random_normal") else call.args[0]], dtypes
        )
        if complex_too and other == _COMPLEX:
            return None
        if other in _VALUES:
            return f"{call.op.name} takes {', '.join(dtypes)}, not {other}; cast its operands"
        return other and _not_computed(other)

    return rule


def _not_computed(dtype: str) -> str:
    return f"TensorRT does not compute on {dtype}; use float32 or int32 there, or keep that part at the model's edge"


def _few_dimensions(call: Call) -> bool:
    return all(len(type_.shape) <= _MOST_DIMENSIONS for type_ in tensor_types([*call.args, call]))


def _static_channels(call: Call) -> bool:
    return isinstance(call.args[0].shape[-1 if call.attrs["channels_last"] else 1], int)


def _symmetric_int8(call: Call) -> bool:
    zero = call.args[2]
    return isinstance(zero, Constant) and dtype_name(zero.dtype) == "int8" and not zero.data.any()


def _unlisted(call: Call) -> str:
    if has_real_form(call.op) or call.op is dynamic_fake_quantize:
        return "TensorRT does not quantise as TFLite does; start from the float model"
    if call.op.name in ("check", "after"):
        return "a run-time check stays on the host; static shapes and constant inputs remove most of them"
    if call.op.name == "opaque":
        return "this op has no converter; write one with custom_convert_map, or a TensorRT plugin"
    return f"TensorRT has no layer for {call.op.name}; replace it in the model, or write a plugin"


_OPS = table(
    (f"{FLOAT_FUNCTIONS} trunc is_nan is_inf quantize random_uniform random_normal", _takes(*_FLOATS)),
    ("matmul linear einsum attention lstm gru conv conv_transpose max_pool avg_pool resize", _takes(*_FLOATS)),
    ("softmax log_softmax batch_norm layer_norm rms_norm group_norm variance cumsum", _takes(*_FLOATS)),
    # On integers, these export as loops and running totals, to keep every bit.
    ("power reduce_sum reduce_prod reduce_mean", _takes(*_FLOATS)),
    ("abs negative add subtract multiply divide pad", _takes(*_NUMBERS, complex_too=True)),
    (
        "sign relu maximum minimum clip reduce_max reduce_min floor_divide mod fmod argmax argmin top_k",
        _takes(*_NUMBERS),
    ),
    ("equal not_equal less less_equal greater greater_equal iota scatter_elements scatter_nd", _takes(*_NUMBERS)),
    ("logical_not logical_and logical_or where gather_elements gather_nd", _takes(*_VALUES)),
    ("shape_of dim gather", _takes(*_VALUES, complex_too=True)),
    (
        "reshape squeeze expand_dims transpose concat stack split slice broadcast_to tile",
        _takes(*_VALUES, complex_too=True),
    ),
    ("make_complex real imag fft", _takes("float32", complex_too=True)),
    ("nonzero non_max_suppression", _takes("float32", "float16")),
    (
        "cast",
        _takes(*_VALUES, "uint8"),
        lambda call: None if dtype_name(call.dtype) in _VALUES else _not_computed(dtype_name(call.dtype)),
    ),
    (
        "conv conv_transpose max_pool avg_pool",
        require(lambda call: call.rank <= 5, "convolution and pooling take at most 3 spatial dimensions; merge some"),
    ),
    ("conv conv_transpose", require(_static_channels, "a convolution's channels must be static; fix them with shape=")),
    (
        "max_pool avg_pool",
        require(lambda call: max(call.attrs["dilations"]) == 1, "pooling cannot be dilated; slice the input instead"),
        require(
            lambda call: math.prod(call.attrs["window"]) < _LARGEST_WINDOW,
            f"a pooling window must hold fewer than {_LARGEST_WINDOW:,} elements; pool in two steps, or reduce",
        ),
    ),
    (
        "resize",
        require(
            lambda call: not call.attrs["antialias"] and not call.attrs["exclude_outside"],
            "resizing cannot antialias, or exclude what is outside; turn that off",
        ),
        require(
            lambda call: call.attrs["coordinates"] != "half_pixel_symmetric",
            "resizing has no half_pixel_symmetric coordinates; use half_pixel",
        ),
    ),
    (
        "quantize dequantize",
        require(_symmetric_int8, "quantisation must be to int8 with zero points of 0; quantise symmetrically"),
        require(
            lambda call: isinstance(call.args[1], Constant) and not call.attrs["block_size"],
            "int8 scales must be constant, and per tensor or per axis; calibrate the model ahead",
        ),
    ),
    (
        "attention",
        require(
            lambda call: all(expr.rank == 4 for expr in (call, *call.args[:3])),
            "attention takes (batch, heads, length, features); reshape its operands",
        ),
    ),
    (
        "top_k",
        require(
            lambda call: isinstance(k := call.args[1], Constant) and k.data < _LARGEST_K,
            f"top_k needs a constant k below {_LARGEST_K}; keep fewer candidates",
        ),
    ),
)

PERMISSIVE = Accelerator(
    "tensorrt",
    _OPS,
    common=[require(_few_dimensions, f"a tensor may have at most {_MOST_DIMENSIONS} dimensions; merge some")],
    unlisted=_unlisted,
)
