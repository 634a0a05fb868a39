"""LiteRT's GPU delegate, as a table of rules for a TFLite file's operators.

No tool on a CPU tells what the delegate takes, so these follow `tflite/tools/versioning/gpu_compatibility.cc` in
LiteRT's source. What a valid file meets anyway, such as the number of an operator's results, is left out.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from span.boundary.format import Source
from span.partition.answers import Answer
from span.partition.rules import table
from span.partition.tools.tflite_file import Operator, Tensor, TFLiteFile, model_content

_Rule: TypeAlias = Callable[[Operator], str | None]

_FLOATS = ("FLOAT16", "FLOAT32")
# Members of the schema's enums.
_TANH, _SIGN_BIT, _BASIC_LSTM = 4, 5, 1
_NOTE = (
    "These are rules from LiteRT's source, not the answer of a device, which may refuse more. "
    "By default the delegate takes only the largest region."
)


def ask(source: Source) -> Answer:
    file = TFLiteFile(*model_content(source))

    def judge(subgraph: int) -> dict[Operator, str]:
        operators = file.subgraphs[subgraph]
        weights = _widened_weights(operators)
        seen = {op: replace(op, inputs=[weights.get(tensor, tensor) for tensor in op.inputs]) for op in operators}
        return {operator: reason for operator in operators if (reason := _refusal(seen[operator]))}

    return Answer(file.delegated(judge), [_NOTE])


def _refusal(operator: Operator) -> str | None:
    if operator.op_type not in _OPS:
        return f"the GPU delegate has no {operator.op_type}"
    return next(filter(None, (rule(operator) for rule in _OPS[operator.op_type])), None)


def _widened_weights(operators: list[Operator]) -> dict[Tensor, Tensor]:
    """The delegate reads a float16 weight itself, so what dequantises one gives a constant."""
    weights: dict[Tensor, Tensor] = {}
    for operator in operators:
        if operator.op_type in ("DEQUANTIZE", "DENSIFY"):
            stored = weights.get(operator.inputs[0], operator.inputs[0])
            if stored.is_constant and stored.type == "FLOAT16":
                weights[operator.outputs[0]] = replace(operator.outputs[0], is_constant=True)
    return weights


def _require(condition: Callable[[Operator], object], reason: str) -> _Rule:
    return lambda operator: None if condition(operator) else reason


def _computed(least: int, most: int, reason: str) -> _Rule:
    """The rule for how many operands are computed at run time."""
    return _require(lambda op: least <= sum(not tensor.is_constant for tensor in op.inputs) <= most, reason)


def _broadcasts(op: Operator) -> bool:
    short, long = sorted((tensor.shape for tensor in op.inputs), key=len)
    if len(short) < 2 or len(short) == len(long):
        return True
    if len(long) != 4:
        return False
    return short == (long[0], long[3]) or (long[0] == 1 and (len(short) == 3 or short == (1, 1)))


def _casts(op: Operator) -> bool:
    types = {op.inputs[0].type, op.outputs[0].type}
    return types <= {"FLOAT32", "INT32"} or types in ({"BOOL", "FLOAT16"}, {"BOOL", "FLOAT32"})


def _multiplies_depth(op: Operator) -> bool:
    data, result = op.inputs[0].shape, op.outputs[0].shape
    return len(data) == len(result) == 4 and result[3] == data[3] * op.option("depthMultiplier")


def _one_hot(op: Operator) -> bool:
    indices, _, *values = op.inputs
    leading = indices.shape[1 if len(indices.shape) > 3 else 0 : -1]
    plain = all(value.is_constant and value.type == "FLOAT32" and value.shape in ((), (1,)) for value in values)
    return plain and indices.type == "INT32" and op.option("axis") == -1 and math.prod(leading) == 1


def _selects(op: Operator) -> bool:
    shapes = (), (1,), op.outputs[0].shape
    return all(arm.shape in shapes and not (arm.is_constant and len(arm.shape) == 2) for arm in op.inputs[1:])


def _plain_lstm(op: Operator) -> bool:
    unclipped = not op.option("cellClip") and not op.option("projClip")
    return op.option("fusedActivationFunction") == _TANH and (unclipped or op.option("kernelType") != _BASIC_LSTM)


_UNARY = """
    ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG LOGICAL_NOT LOGISTIC NEG ROUND RSQRT SIGN SIN SQRT SQUARE TANH
    BITCAST CAST QUANTIZE STABLEHLO_CBRT AVERAGE_POOL_2D MAX_POOL_2D MaxPoolingWithArgmax2D
    DEPTH_TO_SPACE SPACE_TO_DEPTH
"""
_BINARY = """
    ATAN2 DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM
    NOT_EQUAL POW RIGHT_SHIFT SQUARED_DIFFERENCE SUB STABLEHLO_REMAINDER STABLEHLO_SHIFT_LEFT GATHER
"""
_WITH_AXES = "MEAN SUM REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD REVERSE_V2"
_PADS = "PAD PADV2 MIRROR_PAD"
_WITH_SIZES = "RESHAPE TILE TOPK_V2 TRANSPOSE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR STABLEHLO_BROADCAST_IN_DIM"

_OPS: dict[str, list[_Rule]] = table(
    ("BATCH_MATMUL CONCATENATION DENSIFY PACK SPLIT SPLIT_V Convolution2DTransposeBias",),
    ("LEAKY_RELU PRELU RELU RELU6 RELU_N1_TO_1",),
    (f"{_UNARY} {_BINARY}", _computed(1, 2, "an operator on constants alone stays on the CPU; fold it")),
    (
        f"{_WITH_AXES} {_WITH_SIZES} {_PADS}",
        _computed(1, 1, "the data must be computed, and shapes, axes and widths constant; convert with static shapes"),
    ),
    (f"{_WITH_AXES} CUMSUM", _require(lambda op: op.inputs[1].type == "INT32", "axes must be int32")),
    (
        "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED",
        _computed(0, 2, "at most two operands may be computed; make the bias constant"),
    ),
    ("MaxUnpooling2D Resampler", _computed(2, 2, "both operands must be computed")),
    ("STABLEHLO_CLAMP", _computed(3, 3, "a clamp's data and bounds must all be computed")),
    (
        "CONV_2D DEPTHWISE_CONV_2D AVERAGE_POOL_2D MAX_POOL_2D MUL DIV SUB",
        _require(lambda op: op.option("fusedActivationFunction") != _SIGN_BIT, "SIGN_BIT cannot be fused"),
    ),
    ("ADD MUL", _require(_broadcasts, "operands of these two ranks do not broadcast; reshape them to one rank")),
    ("ADD_N", _require(lambda op: len(op.inputs) == 2, "ADD_N takes two operands only; add them in pairs")),
    ("CAST", _require(_casts, "a cast must be between float32 and int32, or between bool and a float")),
    (
        "CUMSUM",
        _require(
            lambda op: op.inputs[0].type in _FLOATS and op.inputs[1].is_constant, "CUMSUM needs floats and a fixed axis"
        ),
    ),
    ("DEPTHWISE_CONV_2D", _require(_multiplies_depth, "the depth multiplier must agree with the channels")),
    ("DEPTH_TO_SPACE SPACE_TO_DEPTH", _require(lambda op: op.option("blockSize") > 1, "a block must be larger than 1")),
    ("DEQUANTIZE", _require(lambda op: op.inputs[0].type != "INT16", "int16 cannot be dequantised")),
    (
        "DYNAMIC_UPDATE_SLICE",
        _require(lambda op: op.inputs[2].type == "INT32", "an update's start must be int32"),
    ),
    (
        "EMBEDDING_LOOKUP",
        _require(lambda op: op.inputs[1].type in ("FLOAT32", "INT8", "INT4"), "a table must be float32, int8 or int4"),
    ),
    ("FULLY_CONNECTED", _require(lambda op: not op.option("weightsFormat"), "weights cannot be shuffled")),
    (
        "GATHER",
        _require(
            lambda op: op.inputs[1].type == "INT32" and len(op.inputs[1].shape) == 1,
            "a gather's indices must be an int32 vector; cast and flatten them",
        ),
    ),
    ("LSTM", _require(_plain_lstm, "an LSTM must use tanh, and a basic one cannot clip")),
    ("MIRROR_PAD", _require(lambda op: not op.option("mode"), "a mirror pad must reflect, not be symmetric")),
    ("ONE_HOT", _require(_one_hot, "ONE_HOT takes a row of int32 indices, constant floats, and the last axis")),
    (
        f"{_PADS} SLICE STRIDED_SLICE",
        _require(lambda op: len(op.inputs[0].shape) in (3, 4), "pads and slices take 3 or 4 dimensions; reshape first"),
    ),
    (
        "SELECT SELECT_V2",
        _require(_selects, "each arm must be a scalar or of the result's shape, and no constant matrix"),
    ),
    ("SOFTMAX", _require(lambda op: op.option("beta") == 1, "softmax's beta must be 1; multiply first")),
    (
        "STRIDED_SLICE",
        _require(
            lambda op: not any(op.option(mask) for mask in ("ellipsisMask", "newAxisMask", "shrinkAxisMask")),
            "a slice cannot have an ellipsis, or add or drop an axis; slice, then reshape",
        ),
    ),
)
