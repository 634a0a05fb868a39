"""A compiled model of OpenVINO."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from span.errors import NotRunnableError, UsageError
from span.runtimes.engines.interface import Interface, Port
from span.support.extras import require

# Importing OpenVINO's model converter, or any use of its telemetry package, would report usage.
_REPORTERS = ("openvino_telemetry", "openvino.tools.ovc")
_COARSEST_FIRST = {"bf16": "bfloat16", "f16": "float16"}
_NUMPY_TYPES = frozenset(
    {"boolean", "f16", "f32", "f64", "string", *(f"{k}{n}" for k in "iu" for n in (8, 16, 32, 64))}
)


class Kernel(NamedTuple):
    """`layers` are OpenVINO's names for the nodes that it stands for."""

    kind: str
    layers: list[str]
    seconds: float


class Engine:
    def __init__(self, path: str, *, device: str, properties: Mapping[str, str]) -> None:
        sys.modules.update(dict.fromkeys(_REPORTERS))  # type: ignore[arg-type]
        openvino = require("openvino", "Running a model on OpenVINO")
        core = openvino.Core()
        if device != "CPU" and device.partition(".")[0] not in {x.partition(".")[0] for x in core.available_devices}:
            raise NotRunnableError(
                f"OpenVINO has no device {device!r} here; it has {', '.join(core.available_devices)}"
            )
        try:
            core.set_property(device, dict(properties))
        except RuntimeError as error:
            raise UsageError(f"OpenVINO refuses an option: {str(error).strip().splitlines()[-1]}") from None
        model = core.read_model(path)
        inputs, outputs = list(map(_port, model.inputs)), list(map(_port, model.outputs))
        compiled = core.compile_model(model, device)
        self._request = compiled.create_infer_request()
        self._kernels = {op.friendly_name: op.get_rt_info() for op in compiled.get_runtime_model().get_ordered_ops()}
        used = {_text(info, "runtimePrecision").lower() for info in self._kernels.values()}
        self.interface = Interface(
            f"OpenVINO {openvino.__version__.partition('-')[0]}" + ("" if device == "CPU" else f" ({device})"),
            inputs,
            outputs,
            next((name for short, name in _COARSEST_FIRST.items() if short in used), "float32"),
        )
        self._runs = 0
        self._totals: dict[str, float] = {}

    def run(self, feeds: Mapping[int, Any]) -> list[Any]:
        results = self._request.infer({at: x.astype(str) if x.dtype == object else x for at, x in feeds.items()})
        self._runs += 1
        return [x.astype(object) if x.dtype.kind == "U" else x for x in results.to_tuple()]

    def kernels(self) -> list[Kernel]:
        """Those of the run since it was last asked. Its counters hold the mean of all runs so far."""
        kernels = []
        for counter in self._request.profiling_info:
            if counter.node_name in self._kernels and counter.status.name == "EXECUTED":
                total = counter.real_time.total_seconds() * self._runs
                seconds = max(total - self._totals.get(counter.node_name, 0.0), 0.0)
                self._totals[counter.node_name] = total
                layers = _text(self._kernels[counter.node_name], "originalLayersNames").split(",")
                kernels.append(Kernel(counter.node_type, [counter.node_name, *filter(None, layers)], seconds))
        return kernels


def _text(info: Any, key: str) -> str:
    return str(info[key].value) if key in info else ""


def _port(port: Any) -> Port:
    """Where OpenVINO drops a node that changes nothing, one tensor is left with several names."""
    names, element = sorted(port.get_names()) or [port.get_node().friendly_name], port.get_element_type()
    if element.to_string() not in _NUMPY_TYPES:
        raise NotRunnableError(f"OpenVINO cannot be given, or asked for, a tensor of {element.to_string()} from Python")
    shape = port.get_partial_shape()
    sizes = tuple(dim.get_length() if dim.is_static else None for dim in shape) if shape.rank.is_static else ()
    return Port(
        names[0], "string" if element.to_string() == "string" else np.dtype(element.to_dtype()).name, sizes, names[1:]
    )
