"""A part of the permissive rules: floats only, constant weights, and dimension 0 as a batch that no op mixes."""

from collections.abc import Callable, Sequence

from span.ir.dtypes import is_integer
from span.ir.expr import Call, Constant
from span.partition.rules import Accelerator, Rule, other_dtype, require, table, tensor_types
from span.partition.tensorrt.permissive import FLOAT_FUNCTIONS, PERMISSIVE


def _no_shape_arithmetic(call: Call) -> str | None:
    if call.op.shape_value or call.known is not None:
        return "arithmetic on dynamic shapes stays on the host; fix them with shape=, or use the permissive rules"
    return None


def _only_floats(call: Call) -> str | None:
    """Integers after the data are shapes and indices, which each op's own rule holds to be constant."""
    has_positions = call.op.moves == "first" or call.op.name == "resize"
    data = [arg for at, arg in enumerate(call.args) if not (at and has_positions and is_integer(arg.dtype))]
    other = other_dtype([*data, call], ("float32", "float16"))
    return other and f"operands and results must have the dtype float32 or float16, not {other}; cast them"


def _only_batch_dynamic(call: Call) -> str | None:
    shapes = (type_.shape for type_ in tensor_types([*call.args, call]))
    axis = next((axis for shape in shapes for axis, dim in enumerate(shape) if axis and not isinstance(dim, int)), None)
    return None if axis is None else f"only dimension 0 may be dynamic, but dimension {axis} is; fix it with shape="


def _constant(what: str) -> Rule:
    return require(
        lambda call: all(isinstance(arg, Constant) for arg in call.args[1:]),
        f"{what} must be constant; freeze them at import, or use the permissive rules",
    )


def _on_other_axes(call: Call) -> bool:
    return 0 not in (call.attrs["axes"] if "axes" in call.attrs else [call.attrs["axis"]])


def _spares_batch(what: str, condition: Callable[[Call], bool] = _on_other_axes) -> Rule:
    """Constants have no batch. A call on them alone is left unfolded where it would make them much larger."""
    return require(
        lambda call: condition(call) or all(isinstance(arg, Constant) for arg in call.args),
        f"{what} must leave dimension 0, the batch, alone; use another axis, or the permissive rules",
    )


def _keeps_batch(call: Call) -> bool:
    return call.shape[:1] == call.args[0].shape[:1]


def _static_or_keeps_batch(call: Call) -> bool:
    return _keeps_batch(call) or all(type_.static_shape is not None for type_ in tensor_types([call.args[0], call]))


def _vectors(call: Call, first: int, count: int) -> list[list[int]]:
    return [arg.data.tolist() for arg in call.args[first : first + count] if isinstance(arg, Constant)]


def _has_no_variable_weights(call: Call) -> bool:
    """A product of two batches of matrices has no weights at all."""
    return any(isinstance(arg, Constant) for arg in call.args) or min(arg.rank for arg in call.args) > 2


def _explicit_pads(call: Call) -> Sequence[tuple[int, int]]:
    return () if isinstance(call.attrs["padding"], str) else call.attrs["padding"]


def _pads_fit(call: Call) -> bool:
    per_axis = zip(_explicit_pads(call), call.attrs["window"], strict=False)
    return all(0 <= pad < size for pair, size in per_axis for pad in pair)


def _plain_average(call: Call) -> bool:
    even = not isinstance(call.attrs["padding"], str) and all(low == high for low, high in _explicit_pads(call))
    return call.attrs["divisor"] is None and (even or not call.attrs["count_padding"])


def _over_last_axes(call: Call) -> bool:
    return sorted(call.attrs["axes"]) == list(range(call.rank - len(call.attrs["axes"]), call.rank))


def _unlisted(call: Call) -> str:
    return PERMISSIVE.refusal(call) or _no_shape_arithmetic(call) or f"only the permissive rules offload {call.op.name}"


_FURTHER_LIMITS = table(
    (f"{FLOAT_FUNCTIONS} power cast attention",),
    ("abs negative sign relu add subtract multiply divide maximum minimum",),
    ("conv conv_transpose", _constant("a convolution's weights and bias")),
    ("linear", _constant("a dense layer's weights and bias")),
    (
        "matmul",
        require(
            _has_no_variable_weights,
            "a dense layer's weights must be constant; freeze them at import, or give both operands a batch dimension",
        ),
    ),
    ("clip", _constant("a clip's bounds")),
    ("reduce_sum reduce_prod reduce_mean reduce_max reduce_min variance", _spares_batch("a reduction")),
    (
        "variance",
        require(lambda call: not call.attrs["correction"], "variance must be biased; set its correction to 0"),
    ),
    ("softmax log_softmax", _spares_batch("softmax")),
    ("batch_norm layer_norm rms_norm", _spares_batch("a normalisation")),
    ("batch_norm layer_norm rms_norm group_norm", _constant("a normalisation's parameters")),
    (
        "batch_norm",
        require(
            lambda call: call.attrs["axis"] in (1, call.rank - 1),
            "batch_norm's channels must be dimension 1 or the last; transpose first",
        ),
    ),
    ("layer_norm rms_norm", require(_over_last_axes, "a layer is normalised over its last axes only; transpose first")),
    (
        "group_norm",
        require(lambda call: 3 <= call.rank <= 5, "group_norm takes 1 to 3 spatial dimensions; reshape first"),
    ),
    (
        "max_pool avg_pool",
        require(lambda call: call.rank >= 4, "pooling takes 2 or 3 spatial dimensions; add one of size 1"),
    ),
    ("max_pool avg_pool", require(_pads_fit, "a pool's padding must be from 0 to below its window; pad separately")),
    ("avg_pool", require(_plain_average, "an average cannot have a divisor, or count uneven padding; pad separately")),
    ("resize", require(lambda call: call.attrs["mode"] != "cubic", "resizing cannot be cubic; use nearest or linear")),
    ("reshape broadcast_to tile resize", _constant("the target sizes")),
    (
        "reshape squeeze expand_dims broadcast_to tile",
        require(_static_or_keeps_batch, "a dynamic batch must stay dimension 0, at its size; fix it with shape="),
    ),
    ("resize", _spares_batch("resizing", _keeps_batch)),
    ("transpose", _spares_batch("a transpose", lambda call: not any(call.attrs["perm"][:1]))),
    ("concat stack", _spares_batch("joining tensors")),
    ("split", _constant("a split's sizes"), _spares_batch("a split")),
    ("gather", _constant("a gather's indices"), _spares_batch("a gather")),
    (
        "slice",
        _constant("a slice's bounds"),
        require(
            lambda call: all(step > 0 for steps in _vectors(call, 3, 1) for step in steps),
            "a slice's steps must be positive; gather with constant indices instead",
        ),
        _spares_batch("a slice", _keeps_batch),
    ),
    (
        "pad",
        _constant("a pad's value and widths"),
        require(
            lambda call: call.attrs["mode"] == "constant", "a pad's mode must be constant; or use the permissive rules"
        ),
        _spares_batch("a pad", lambda call: not any(any(widths[:1]) for widths in _vectors(call, 1, 2))),
    ),
)

CONSERVATIVE = Accelerator(
    PERMISSIVE.name,
    {name: [*PERMISSIVE.ops[name], *limits] for name, limits in _FURTHER_LIMITS.items()},
    common=[_no_shape_arithmetic, _only_floats, _only_batch_dynamic, *PERMISSIVE.common],
    unlisted=_unlisted,
)
