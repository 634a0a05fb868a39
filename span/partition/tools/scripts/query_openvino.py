"""The nodes of a model that OpenVINO cannot convert, or that its CPU device does not support."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def refused_in(path: str) -> dict[str, Any]:
    # Importing OpenVINO's converter reports usage. The package does without it if it cannot be imported.
    sys.modules.update(dict.fromkeys(["openvino.tools.ovc", "openvino_telemetry"]))  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    try:
        model = core.read_model(path)
        supported = core.query_model(model, "CPU")
    except Exception as error:
        return {"error": str(error), "nodes": unconverted(openvino.frontend.FrontEndManager(), path)}
    others = [op for op in model.get_ordered_ops() if op.friendly_name not in supported]
    return {"nodes": [described(op) for op in others if op.get_type_name() not in ("Parameter", "Constant", "Result")]}


def unconverted(manager: Any, path: str) -> list[dict[str, Any]]:
    """Nothing if the front end cannot even leave them out, and the error of the whole conversion then stands."""
    try:
        frontend = manager.load_by_model(path)
        model = frontend.convert_partially(frontend.load(path))
    except Exception:
        return []
    stand_ins = ("FrameworkNode", "NotSupportedONNXNode")
    return [described(op) for op in every_op(model) if op.get_type_name().endswith(stand_ins)]


def every_op(model: Any) -> Iterator[Any]:
    for op in model.get_ordered_ops():
        yield op
        if op.get_type_name() == "If":
            yield from every_op(op.get_then_body())
            yield from every_op(op.get_else_body())
        elif op.get_type_name() in ("Loop", "TensorIterator"):
            yield from every_op(op.get_function())


def described(op: Any) -> dict[str, Any]:
    """A step inside a source node has no tensor of the source's, so it is known by the next ones that are."""
    reached = [op]
    for step in reached:
        if tensors := sorted(name for output in step.outputs() for name in output.get_names()):
            break
        reached += [reader.get_node() for output in step.outputs() for reader in output.get_target_inputs()]
    unranked = any(port.get_partial_shape().rank.is_dynamic for port in (*op.inputs(), *op.outputs()))
    return {"name": op.friendly_name, "type": op.get_type_name(), "tensors": tensors, "unranked": unranked}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(refused_in(*json.load(sys.stdin))))
