"""An interpreter of LiteRT."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from span.errors import NotRunnableError
from span.runtimes.engines.interface import Interface, Port
from span.support.extras import require
from span.support.quoting import printable


class Engine:
    """It runs the subgraph of the `signature`, or of the default one, or else the first."""

    def __init__(
        self,
        path: str,
        *,
        signature: str | None,
        resolver: str,
        threads: int | None,
        library: str | None,
        library_options: Mapping[str, str],
    ) -> None:
        litert = require("ai_edge_litert.interpreter", "Running a model on LiteRT")
        settings = {"model_path": path, "num_threads": threads}
        settings["experimental_op_resolver_type"] = litert.OpResolverType[resolver]
        interpreter = litert.Interpreter(**settings)
        registerers = kernels_for(op["op_name"] for op in interpreter._get_ops_details())
        if registerers or library:
            delegates = [_delegate(litert, library, library_options)] if library else None
            interpreter = litert.InterpreterWithCustomOps(registerers, experimental_delegates=delegates, **settings)
        self._interpreter = interpreter
        self._shapes: dict[int, tuple[int, ...]] = {}
        keys = list(interpreter.get_signature_list())
        key = signature or ("serving_default" if "serving_default" in keys else keys[0] if len(keys) == 1 else None)
        self._signature = key
        runner = interpreter.get_signature_runner(key) if key else None
        keyed = [runner.get_input_details(), runner.get_output_details()] if runner else [{}, {}]
        # A signature may leave out tensors of its subgraph, and only the first subgraph can be run without one.
        self._runner = runner if runner and runner._subgraph_index else None
        self._keys = [list(tensors) for tensors in keyed]
        self._inputs, self._outputs = (
            [list(tensors.values()) for tensors in keyed]
            if self._runner
            else [interpreter.get_input_details(), interpreter.get_output_details()]
        )
        inputs, outputs = map(_ports, (self._inputs, self._outputs), keyed)
        self.interface = Interface("LiteRT", inputs, outputs, resizes=True)

    def run(self, feeds: Mapping[int, Any]) -> list[Any]:
        if self._runner:
            results = self._runner(**{self._keys[0][at]: value for at, value in feeds.items()})
            return [from_litert(results[key]) for key in self._keys[1]]
        by_index = {self._inputs[at]["index"]: value for at, value in feeds.items()}
        self._shapes = invoke(self._interpreter, by_index, self._shapes)
        return [from_litert(self._interpreter.get_tensor(tensor["index"])) for tensor in self._outputs]


def kernels_for(op_types: Iterable[str]) -> list[Any]:
    """What registers the custom kernels that these operators need. Some are not in LiteRT's Python package at all."""
    needed = set(op_types)
    if absent := sorted(name for name in needed if name.startswith(("Flex", "TensorList"))):
        raise NotRunnableError(
            f"LiteRT's Python package has no kernel for {printable(', '.join(absent))}. Compare the file with the "
            "model that it was converted from instead"
        )
    if any(name.startswith("odml.") for name in needed):
        return [require("ai_edge_litert.pywrap_genai_ops", "Running odml operators").GenAIOpsRegisterer]
    return []


def invoke(interpreter: Any, feeds: Mapping[int, Any], shapes: Mapping[int, Any]) -> dict[int, tuple[int, ...]]:
    """Run the first subgraph, and return the inputs' shapes.

    Allocating resets the model's state, so it is done only if they are not the `shapes` of the call before.
    """
    now = {index: value.shape for index, value in feeds.items()}
    if now != shapes or not shapes:
        for index, shape in now.items():
            interpreter.resize_tensor_input(index, shape)
        interpreter.allocate_tensors()
    for index, value in feeds.items():
        interpreter.set_tensor(index, value)
    interpreter.invoke()
    return now


def from_litert(value: Any) -> np.ndarray[Any, Any]:
    array = np.asarray(value)
    return array.astype(str).astype(object) if array.dtype.kind in "SO" else array


def _delegate(litert: Any, library: str, options: Mapping[str, str]) -> Any:
    try:
        return litert.load_delegate(library, dict(options))
    except (AttributeError, OSError, ValueError) as error:
        raise NotRunnableError(f"LiteRT cannot load the delegate {library!r}: {printable(str(error))}") from None


def _ports(tensors: Iterable[Mapping[str, Any]], keyed: Mapping[str, Mapping[str, Any]]) -> list[Port]:
    def port(tensor: Mapping[str, Any]) -> Port:
        dtype = np.dtype(tensor["dtype"])
        keys = [key for key, meant in keyed.items() if meant["index"] == tensor["index"]]
        return Port(
            tensor["name"], "string" if dtype.kind == "S" else dtype.name, tuple(tensor["shape"].tolist()), keys
        )

    return list(map(port, tensors))
