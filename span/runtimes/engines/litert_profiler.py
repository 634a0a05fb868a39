"""LiteRT's profiler. Its Python package has no binding for it, but ships the C library that has."""

import ctypes
import importlib.metadata
import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from span.errors import NotRunnableError
from span.runtimes.engines import litert
from span.runtimes.engines.interface import Port

# The C functions' parameters have changed from version to version, and these are the ones since this.
_OLDEST = (2, 4)
_CPU = 1
_WRITE = 1
_HOST_MEMORY = 1
# XNNPACK may read a little past a tensor's end.
_OVERREAD = 128


class _TensorType(ctypes.Structure):
    """A LiteRtRankedTensorType."""

    _fields_ = (
        ("element", ctypes.c_int32),
        ("rank", ctypes.c_uint32, 7),
        ("has_strides", ctypes.c_uint32, 1),
        ("sizes", ctypes.c_int32 * 8),
        ("strides", ctypes.c_uint32 * 8),
    )


class Engine(litert.Engine):
    """The interpreter gives the outputs, and a compiled model with the same XNNPACK kernels gives the times."""

    def __init__(self, path: str, **settings: Any) -> None:
        super().__init__(path, **settings)
        self._api = api = _Api()
        self._environment = api.made("CreateEnvironment", 0, None)
        model, options = api.made("CreateModelFromFile", self._environment, path.encode()), api.made("CreateOptions")
        api.call("SetOptionsHardwareAccelerators", options, _CPU)
        self._texts = {
            b"runtime_options_string": b"enable_profiling = true\n",
            b"xnnpack": b"num_threads = %d\n" % (settings["threads"] or 1),
        }
        self._keep = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda text: None)
        for name, text in self._texts.items():
            api.call("AddOpaqueOptions", options, api.made("CreateOpaqueOptions", name, text, self._keep))
        self._compiled = api.made("CreateCompiledModel", self._environment, model, options)
        self._profiler = api.made("CompiledModelGetProfiler", self._compiled)
        keys = list(self._interpreter.get_signature_list())
        signatures = [api.made("GetModelSignature", model, at) for at in range(max(len(keys), 1))]
        named = {api.text("GetSignatureKey", signature): at for at, signature in enumerate(signatures)}
        self._number = named.get(self._signature or "", 0)
        self._handle = signatures[self._number]
        self._buffers: tuple[list[ctypes.c_void_p], ...] = ()
        self._results: list[Any] = []

    def run(self, feeds: Mapping[int, Any]) -> list[Any]:
        self._results = super().run(feeds)
        return self._results

    def summary(self, feeds: Mapping[int, Any]) -> str:
        """The tables that LiteRT's benchmark prints, after one more run on the inputs that `run` was given."""
        api = self._api
        values = self._in_order("Input", self.interface.inputs, [feeds[at] for at in range(len(feeds))])
        if not self._buffers:
            for at, value in enumerate(values):
                if value.shape != self._declared_shape("Input", at):
                    sizes = (ctypes.c_int * value.ndim)(*value.shape)
                    api.call(
                        "CompiledModelResizeInputTensorNonStrict", self._compiled, self._number, at, sizes, value.ndim
                    )
            results = self._in_order("Output", self.interface.outputs, self._results)
            self._buffers = self._allocated("Input", values), self._allocated("Output", results)
        for buffer, value in zip(self._buffers[0], values, strict=True):
            api.call("LockTensorBuffer", buffer, ctypes.byref(place := ctypes.c_void_p()), _WRITE)
            ctypes.memmove(place, value.tobytes(), value.nbytes)
            api.call("UnlockTensorBuffer", buffer)
        inputs, outputs = ((ctypes.c_void_p * len(buffers))(*buffers) for buffers in self._buffers)
        api.call("ResetProfiler", self._profiler)
        api.call("StartProfiler", self._profiler)
        api.call("RunCompiledModel", self._compiled, self._number, len(inputs), inputs, len(outputs), outputs)
        api.call("StopProfiler", self._profiler)
        return api.text("GetProfileSummary", self._profiler, self._compiled)

    def _in_order(self, side: str, ports: Sequence[Port], values: Sequence[Any]) -> list[Any]:
        """The values in the order of the compiled model's inputs or outputs."""
        if any(value.dtype == object for value in values):
            raise NotRunnableError("LiteRT's profiler cannot be given, or asked for, strings")
        named = {name: value for port, value in zip(ports, values, strict=True) for name in (port.name, *port.aliases)}
        count = self._api.made(f"GetNumSignature{side}s", self._handle).value or 0
        return [named[self._api.text(f"GetSignature{side}Name", self._handle, at)] for at in range(count)]

    def _type(self, side: str, at: int) -> _TensorType:
        tensor = self._api.made(f"GetSignature{side}TensorByIndex", self._handle, at)
        self._api.call("GetRankedTensorType", tensor, ctypes.byref(type_ := _TensorType()))
        return type_

    def _declared_shape(self, side: str, at: int) -> tuple[int, ...]:
        type_ = self._type(side, at)
        return tuple(type_.sizes[: type_.rank])

    def _allocated(self, side: str, values: Sequence[Any]) -> list[ctypes.c_void_p]:
        """At the values' own shapes, since those that a file declares for its outputs are often not the real ones."""
        buffers = []
        for at, value in enumerate(values):
            type_ = self._type(side, at)
            type_.rank, type_.sizes[: value.ndim] = value.ndim, value.shape
            arguments = self._environment, _HOST_MEMORY, ctypes.byref(type_), value.nbytes + _OVERREAD
            buffers.append(self._api.made("CreateManagedTensorBuffer", *arguments))
        return buffers


class _Api:
    """Each function returns a status, and writes its result through its last argument."""

    def __init__(self) -> None:
        version = importlib.metadata.version("ai-edge-litert")
        package = importlib.util.find_spec("ai_edge_litert")
        assert package is not None and package.origin is not None
        library = next(Path(package.origin).parent.glob("libLiteRt.*"), None)
        if library is None or tuple(map(int, version.split(".")[:2])) < _OLDEST:
            raise NotRunnableError(f"ai-edge-litert {version} has no profiler; it takes version 2.4 or later")
        self._library = ctypes.CDLL(str(library))

    def call(self, name: str, *arguments: Any) -> None:
        wide = (ctypes.c_size_t(value) if isinstance(value, int) else value for value in arguments)
        if status := getattr(self._library, f"LiteRt{name}")(*wide):
            raise NotRunnableError(
                f"LiteRT's profiler cannot take this model ({name} gives status {status}), as with an output whose "
                "size is known only in the run; give the log of LiteRT's benchmark as recorded"
            )

    def made(self, name: str, *arguments: Any) -> ctypes.c_void_p:
        self.call(name, *arguments, ctypes.byref(result := ctypes.c_void_p()))
        return result

    def text(self, name: str, *arguments: Any) -> str:
        return ctypes.string_at(self.made(name, *arguments)).decode(errors="replace")
