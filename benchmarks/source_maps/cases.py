"""Each network after each tool: its original, its stripped file, and the truth. They are made on first use."""

import json
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

from benchmarks.source_maps import conversions as made
from benchmarks.source_maps import networks, truth


class Tool(NamedTuple):
    """Some tools change their process, so only those of one `process` share it."""

    process: str
    suffix: str
    stripped: Callable


def _from_dynamo(convert, *arguments):
    return Tool("onnx", ".onnx", lambda name: truth.of_onnx(convert(name, *arguments), made.plain_dynamo(name)))


def _from_traced(convert):
    return Tool("onnx", ".onnx", lambda name: truth.of_onnx(convert(name), made.plain_traced(name)))


def _from_litert_torch(convert):
    return Tool("litert", ".tflite", lambda name: truth.of_litert_torch(convert(name), name))


def _from_keras(precision):
    return Tool("keras", ".tflite", lambda x: truth.of_keras(made.from_keras(x, precision), made.saved_model(x)))


TOOLS = {
    "legacy-onnxslim": _from_traced(made.traced_and_slimmed),
    "onnxruntime-optimiser": _from_dynamo(made.optimised),
    "onnxruntime-qdq": _from_dynamo(made.quantised, "QDQ"),
    "onnxruntime-qoperator": _from_dynamo(made.quantised, "QOperator"),
    "onnxruntime-dynamic": _from_dynamo(made.dynamic),
    "onnxruntime-float16": _from_dynamo(made.halved),
    "onnxruntime-transformers": _from_traced(made.fused),
    "litert-torch": _from_litert_torch(made.litert_torch),
    "ai-edge-quantizer": _from_litert_torch(made.edge_quantised),
    "onnx2tf": Tool("onnx2tf", ".tflite", lambda name: truth.of_onnx2tf(made.onnx2tf(name), name)),
    "keras": _from_keras("float32"),
    "keras-int8": _from_keras("int8"),
}


class Case(NamedTuple):
    tool: str
    network: str

    @property
    def is_keras(self):
        return TOOLS[self.tool].process == "keras"

    @property
    def original(self):
        return (made.saved_model if self.is_keras else made.program)(self.network)

    @property
    def file(self) -> Path:
        return made.FOLDER / "cases" / f"{self.tool}_{self.network}{TOOLS[self.tool].suffix}"

    @property
    def record(self) -> Path:
        """Holds the `places` of each node, or the tool's `failure`."""
        return self.file.with_suffix(".json")


def cases(split, tools, only=None):
    found = []
    for tool in tools:
        names = networks.KERAS if TOOLS[tool].process == "keras" else networks.TORCH
        found += [Case(tool, network) for network in names[split] if not only or network in only]
    missing = [case for case in found if not case.record.exists()]
    for process in dict.fromkeys(TOOLS[case.tool].process for case in missing):
        make([case for case in missing if TOOLS[case.tool].process == process])
    return found


def make(missing):
    """In one process, or in a new one after each crash."""
    while missing := [case for case in missing if not case.record.exists()]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _print_to_log) as pool:
            for case in missing:
                try:
                    pool.submit(_make, case).result()
                except BrokenProcessPool:
                    case.record.write_text(json.dumps({"failure": "the tool crashed"}))
                    break


def _print_to_log():
    """The tools print whole graphs, some from C++."""
    made.FOLDER.mkdir(parents=True, exist_ok=True)
    with (made.FOLDER / "tools.log").open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())


def _make(case):
    case.file.parent.mkdir(parents=True, exist_ok=True)
    assert case.original.exists()
    try:
        content, places = TOOLS[case.tool].stripped(case.network)
    except ImportError:
        raise
    except (Exception, SystemExit) as error:
        case.record.write_text(json.dumps({"failure": f"{type(error).__name__}: {error}"[:500]}))
    else:
        case.file.write_bytes(content)
        case.record.write_text(json.dumps({"places": {node: sorted(found) for node, found in places.items()}}))
