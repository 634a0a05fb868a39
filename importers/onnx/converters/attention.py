"""The standard's Attention."""

from collections.abc import Sequence
from typing import Any

from importers.common.builder import Builder
from importers.onnx.converters.heads import for_each_head, merge_heads, split_heads
from importers.onnx.functions import call_standard, check_attributes
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.dims import provably_equal
from span.ir.dtypes import BOOL
from span.ir.expr import Expr

_PLAIN = ("is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale")
_SWITCHED_OFF = {"softcap": 0, "left_window_size": -1, "right_window_size": -1}


@converter("Attention", since=23)
def attention(*operands: Expr | None, node: Node, builder: Builder, **attrs: Any) -> Sequence[Expr]:
    """The plain forms become the IR's own op. Any other follows the standard's definition."""
    query, key, value, mask = (*operands, None)[:4]
    assert query and key and value
    unusual = any(name not in _PLAIN and setting != _SWITCHED_OFF.get(name) for name, setting in attrs.items())
    # A mask that is shorter than the keys is padded, not broadcast.
    whole_mask = mask is None or provably_equal(mask.shape[-1], key.shape[-2])
    if unusual or len(operands) > 4 or any(node.outputs[1:]) or not whole_mask or value.dtype != query.dtype:
        check_attributes(node)
        return call_standard(*operands, node=node, builder=builder)
    if packed := query.rank == 3:
        query = split_heads(query, attrs["q_num_heads"])
        key, value = (split_heads(x, attrs["kv_num_heads"]) for x in (key, value))
    if mask is not None and mask.dtype != BOOL:
        mask = ops.cast(mask, query.dtype)
    key, value = for_each_head(key, query), for_each_head(value, query)
    y = ops.attention(query, key, value, mask, scale=attrs.get("scale"), causal=bool(attrs.get("is_causal")))
    return [merge_heads(y) if packed else y]
