"""A user's model in an engine, with its inputs and outputs by the names that the import gives them."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from span.analysis.quantization import Arithmetic
from span.boundary.format import Source
from span.boundary.recording import KernelTime, Recording
from span.errors import NotRunnableError
from span.ir.dtypes import Array, as_dtype
from span.ir.values import Value
from span.module import unique_names
from span.runtimes import settings
from span.runtimes.child import Child
from span.runtimes.engines.interface import Port
from span.runtimes.model_file import ModelFile

ANOTHER_MODEL = "the options make it another model than the one in the file"


class Hosted:
    """`runtime` is its name for `on=`, and `engine` is that of its file in `span.runtimes.engines`."""

    def __init__(
        self, runtime: str, engine: str, source: Source, file: ModelFile, options: Mapping[str, Any], timeout: Any
    ) -> None:
        self.file = file
        self.child = Child(runtime, engine, file.path, options, settings.seconds(timeout))
        self.interface = self.child.interface
        self._options = source.options
        self._inputs, self._outputs = map(_with_unique_names, (self.interface.inputs, self.interface.outputs))

    def feeds(self, inputs: Mapping[str, Value]) -> dict[int, Value]:
        feeds = {}
        constants = self._options.get("constants") or {}
        for position, port in enumerate(self._inputs):
            names = port.name, *port.aliases
            if (name := next((name for name in names if name in inputs), None)) is not None:
                feeds[position] = self._checked(port, name, inputs[name])
            elif (name := next((name for name in names if name in constants), None)) is not None:
                feeds[position] = fixed_value(constants[name], port.dtype, port.shape)
            elif not port.optional:
                raise NotRunnableError(f"{ANOTHER_MODEL}, which needs the input {port.name!r}")
        return feeds

    def outputs(self, feeds: Mapping[int, Value]) -> dict[str, Value]:
        results = list(zip(self._outputs, self.child.call("run", feeds), strict=True))
        aliased = {alias: value for port, value in results for alias in port.aliases}
        return aliased | {port.name: value for port, value in results}

    def recording(self, outputs: Mapping[str, Value], kernels: Sequence[KernelTime] = ()) -> Recording:
        arithmetic = cast(Arithmetic, self.interface.arithmetic)
        return Recording(self.interface.runner, outputs, kernels=kernels, arithmetic=arithmetic)

    def run(self, inputs: Mapping[str, Value]) -> Recording:
        return self.recording(self.outputs(self.feeds(inputs)))

    def _checked(self, port: Port, name: str, value: Value) -> Value:
        sizes = zip(port.shape, getattr(value, "shape", ()), strict=False)
        resized = not self.interface.resizes and any(dim not in (None, size) for dim, size in sizes)
        retyped = name in (self._options.get("dtype") or ()) and port.dtype and as_dtype(port.dtype) != value.dtype
        if resized or retyped:
            raise NotRunnableError(
                f"the options change the input {name!r} from what the file declares"
                if retyped or self._options.get("shape")
                else f"{self.interface.runner} runs the input {name!r} only at the shape {port.shape}"
            )
        return value


def fixed_value(given: Any, dtype: Any, shape: Sequence[object]) -> Array:
    """The value of an input that `constants` fixed. One number stands for a whole tensor."""
    fixed = np.asarray(given, dtype and as_dtype(dtype))
    sizes = [dim for dim in shape if isinstance(dim, int)]
    return np.full(sizes, fixed.item(), fixed.dtype) if fixed.size == 1 and len(sizes) == len(shape) else fixed


def _with_unique_names(ports: Sequence[Port]) -> list[Port]:
    return [port._replace(name=name) for port, name in zip(ports, unique_names(x.name for x in ports), strict=True)]
