"""Faults in what onnxruntime-genai's builder writes, most of them inside GroupQueryAttention.

Each changes an `Edit`, and returns the modules of the sound model in which the fault may be named.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from benchmarks.generation_faults.families import attentions, position_modules

_PAST_KEY, _PAST_VALUE, _LAST_POSITIONS, _COSINES, _SINES, _POSITIONS = 3, 4, 5, 7, 8, 9


@dataclass
class Edit:
    model: Any
    layer: int
    graph: Any

    @property
    def attention(self):
        return [node for node in self.graph.node if node.op_type == "GroupQueryAttention"][self.layer]

    @property
    def module(self):
        return [attentions(self.model)[self.layer]]

    def set(self, name, value):
        kept = [attribute for attribute in self.attention.attribute if attribute.name != name]
        del self.attention.attribute[:]
        self.attention.attribute.extend([*kept, helper.make_attribute(name, value)])
        return self.module

    def add(self, op_type, *inputs, **attributes):
        """A node before the attention."""
        name = f"added_{len(self.graph.node)}"
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        at = list(self.graph.node).index(self.attention)
        self.graph.node.insert(at, helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def _constant(self, value):
        self.graph.initializer.append(numpy_helper.from_array(np.array(value), f"added_{len(self.graph.initializer)}_"))
        return self.graph.initializer[-1].name


def rotary_base(edit):
    tables = [
        next(x for x in edit.graph.initializer if x.name == edit.attention.input[at]) for at in (_COSINES, _SINES)
    ]
    cosines, sines = map(numpy_helper.to_array, tables)
    angles = np.arange(len(cosines))[:, None] * np.arctan2(sines[1], cosines[1]) ** 1.25
    for table, values in zip(tables, (np.cos(angles), np.sin(angles)), strict=True):
        table.CopyFrom(numpy_helper.from_array(values.astype(np.float32), table.name))
    return position_modules(edit.model)


def rotary_pairing(edit):
    return edit.set("rotary_interleaved", 1)


def positions_off_by_one(edit):
    """Only while decoding, and in one layer."""
    new = edit.add("Shape", "input_ids", start=1)
    total = edit.add("Shape", "attention_mask", start=1)
    first = edit.add("Mul", total, edit.add("Cast", edit.add("Less", new, total), to=TensorProto.INT64))
    positions = edit.add("Expand", first, edit.add("Shape", "input_ids"))
    edit.attention.input.extend([""] * (_POSITIONS + 1 - len(edit.attention.input)))
    edit.attention.input[_POSITIONS] = positions
    return edit.module


def stale_cache(edit):
    """The layer's values never reach the next step."""
    edit.attention.input[_PAST_VALUE] = edit.add("Mul", edit.attention.input[_PAST_VALUE], np.float32(0))
    return edit.module


def swapped_cache(edit):
    """Keys and values."""
    inputs = edit.attention.input
    inputs[_PAST_KEY], inputs[_PAST_VALUE] = inputs[_PAST_VALUE], inputs[_PAST_KEY]
    return edit.module


def padding_seen(edit):
    """Each row is taken to be as long as the mask is wide."""
    count = edit.add("ReduceSum", edit.add("Max", "attention_mask", np.int64(1)), [1], keepdims=0)
    edit.attention.input[_LAST_POSITIONS] = edit.add("Cast", edit.add("Sub", count, np.int64(1)), to=TensorProto.INT32)
    return edit.module


def sliding_window(edit):
    return edit.set("local_window_size", 9 + edit.layer)


def score_scale(edit):
    return edit.set("scale", 1 / 8)


def smooth_softmax(edit):
    return edit.set("smooth_softmax", 1)
