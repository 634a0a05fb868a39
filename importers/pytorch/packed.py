"""The parameters of a dynamically quantised layer, which torch keeps in an object of its own."""

from typing import Any

import torch


def is_packed_linear(value: Any) -> bool:
    return isinstance(value, torch._C.ScriptObject) and value._type().name() == "LinearPackedParamsBase"


def unpacked(packed: Any) -> dict[str, Any]:
    """As the layer's converters take them."""
    weight, bias = torch.ops.quantized.linear_unpack(packed)
    parts = {"weight": weight.int_repr() if weight.is_quantized else weight}
    if weight.is_quantized:
        whole = weight.qscheme() == torch.per_tensor_affine
        parts["scale"] = (torch.tensor([weight.q_scale()]) if whole else weight.q_per_channel_scales()).float()
        parts["zero_point"] = (
            torch.tensor([weight.q_zero_point()]) if whole else weight.q_per_channel_zero_points()
        ).int()
    return parts if bias is None else parts | {"bias": bias}
