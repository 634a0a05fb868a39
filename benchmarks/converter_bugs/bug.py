"""One reported bug, and where its files are kept."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks import models

FOLDER = models.FOLDER / "converter_bugs"
INPUT_CHANNELS, CHANNELS, SIDE = 4, 16, 12


class Bug(NamedTuple):
    """`write(folder)` leaves `source.*` and `converted.*` there. `culprits` are op types or names in the second."""

    report: str
    converter: str
    summary: str
    write: Callable
    culprits: str
    channels_last: bool = False


def samples(purpose, count, channels_last=False):
    shape = (1, SIDE, SIDE, INPUT_CHANNELS) if channels_last else (1, INPUT_CHANNELS, SIDE, SIDE)
    random = np.random.default_rng(list(purpose.encode()))
    return [[random.standard_normal(shape, np.float32)] for _ in range(count)]


def normal(seed, *shape, deviation=1.0):
    return np.random.default_rng(seed).normal(0, deviation, shape).astype(np.float32)


def convolutions():
    """The weight (OIHW) and bias of the two convolutions before a faulty layer, and of the two after it."""
    sizes = enumerate([INPUT_CHANNELS, CHANNELS, CHANNELS, CHANNELS])
    return [
        (normal([1, i], CHANNELS, size, 3, 3, deviation=0.5 * size**-0.5), normal([2, i], CHANNELS, deviation=0.2))
        for i, size in sizes
    ]


def save_onnx(model, folder, op_type=None, attributes=None):
    """Saves a converted model, after setting attributes of the nodes of one type."""
    import onnx

    for node in model.graph.node:
        if attributes and node.op_type == op_type:
            kept = [attribute for attribute in node.attribute if attribute.name not in attributes]
            del node.attribute[:]
            node.attribute.extend([*kept, *(onnx.helper.make_attribute(*item) for item in attributes.items())])
            del model.graph.value_info[:]
    onnx.save(model, folder / "converted.onnx")
