"""The table of accelerators, and `partition_for`."""

import os
from functools import partial
from typing import Any

from span.boundary.format import Source
from span.errors import UsageError
from span.formats import detect_format, load, source_of
from span.module import Module
from span.partition.answers import Tool
from span.partition.partitioner import partition_by_answer, partition_by_rules
from span.partition.report import Partition
from span.partition.rules import Accelerator
from span.partition.tensorrt.permissive import PERMISSIVE
from span.support.tables import Table

_ETHOS = ("ethos-u55", "ethos-u65", "ethos-u85")


def _built_in() -> dict[str, Accelerator | Tool]:
    from span.partition.tools import litert_gpu, micro, openvino, vela, xnnpack

    return {
        "tensorrt": PERMISSIVE,
        "xnnpack": Tool(xnnpack.ask, ["tflite"]),
        "litert-gpu": Tool(litert_gpu.ask, ["tflite"]),
        "tflite-micro": Tool(micro.ask, ["tflite"]),
        **{name: Tool(partial(vela.ask, configuration=f"{name}-256"), ["tflite"]) for name in _ETHOS},
        "openvino": Tool(openvino.ask, ["onnx", "tflite"]),
    }


ACCELERATORS = Table("accelerator", _built_in)


def register_accelerator(name: str, accelerator: Accelerator | Tool) -> None:
    """Add an accelerator for `partition_for` and `--for`: a table of rules, or a tool that is asked about the file."""
    if not isinstance(accelerator, Accelerator | Tool):
        raise UsageError(f"expected an Accelerator or a Tool, got {type(accelerator).__name__}")
    ACCELERATORS.add(name, accelerator)


def partition_for(
    mod: Module | str | os.PathLike[str], accelerator: Accelerator | str, *, original: Any = None
) -> Partition:
    """Move what `accelerator` accepts into the largest connected regions that form no cycle.

    `mod` is a module or a model's path. An accelerator with a tool of its own is asked about the file, which for a
    module is the one that it was loaded from. With `original`, the reasons are put on that model's lines.
    """
    if isinstance(accelerator, Accelerator):
        return partition_by_rules(_module(mod, original), accelerator, accelerator.name)
    if not isinstance(accelerator, str):
        raise UsageError(f"expected an Accelerator or the name of one, got {type(accelerator).__name__}")
    entry = ACCELERATORS[accelerator]
    if isinstance(entry, Accelerator):
        return partition_by_rules(_module(mod, original), entry, accelerator)
    source = source_of(_module(mod, original))
    _check_source(source, accelerator, entry)
    return partition_by_answer(source, entry.ask(source), accelerator)


def _module(model: Module | str | os.PathLike[str], original: Any) -> Module:
    mod = model if isinstance(model, Module) else load(model, **lenient_options(model))
    if original is None:
        return mod
    from span.debug.sourcemap.originals import mapped_module

    return mapped_module(mod, original)


def lenient_options(path: str | os.PathLike[str]) -> dict[str, Any]:
    """An operator that has no converter is still one that an accelerator takes or refuses."""
    return {"unsupported": "opaque"} if "unsupported" in (detect_format(path).options or ()) else {}


def _check_source(source: Source, name: str, tool: Tool) -> None:
    if source.format is None:
        raise UsageError(f"{name} judges a model's own file, and this module has none; give the file's path")
    if source.format.name not in tool.formats:
        raise UsageError(
            f"{name} takes {' and '.join(tool.formats)} models, and this one is {source.format.name}; convert it first"
        )
    if not source.options.get("spans", True):
        raise UsageError(f"{name} names the nodes that it refuses, so the model must be imported with its spans")
