"""A session of onnxruntime."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from span.errors import NotRunnableError, RefusalError
from span.runtimes.engines.interface import Interface, Port
from span.support.extras import require

FATAL_ONLY = 4
LEVELS = {
    "all": "ORT_ENABLE_ALL",
    "extended": "ORT_ENABLE_EXTENDED",
    "basic": "ORT_ENABLE_BASIC",
    "none": "ORT_DISABLE_ALL",
}

_CPU = "CPUExecutionProvider"
_DTYPE_NAMES = {"float": "float32", "double": "float64"}
# Its Python interface takes and gives only NumPy's own dtypes.
_FOREIGN_TYPES = ("bfloat", "float8", "int4", "float4")
_MOST_TIMED_RUNS = 16
_ENOUGH_SECONDS = 2


class Engine:
    def __init__(
        self,
        path: str,
        *,
        provider: str,
        provider_options: Mapping[str, str],
        level: str,
        threads: int,
        disabled: Sequence[str],
        config: Mapping[str, str],
    ) -> None:
        self._runtime = require("onnxruntime", "Running a model on onnxruntime")
        self._path, self._level, self._threads, self._disabled, self._config = path, level, threads, disabled, config
        self._provider = _provider(provider, self._runtime.get_available_providers())
        self._provider_options = dict(provider_options)
        self._session = session = self._opened()
        types = {value.type for value in (*session.get_inputs(), *session.get_outputs())}
        if foreign := [type_ for type_ in types if any(part in type_ for part in _FOREIGN_TYPES)]:
            raise NotRunnableError(f"onnxruntime cannot be given, or asked for, a {min(foreign)} from Python")
        weights = [_port(value)._replace(optional=True) for value in session.get_overridable_initializers()]
        self.interface = Interface(
            f"onnxruntime {self._runtime.__version__}" + ("" if self._provider == _CPU else f" ({self._provider})"),
            [*map(_port, session.get_inputs()), *weights],
            list(map(_port, session.get_outputs())),
            "float16" if any(map(_asks_for_float16, provider_options.items())) else "float32",
        )

    def run(self, feeds: Mapping[int, Any]) -> list[Any]:
        return list(self._session.run(None, self._named(feeds)))

    def profile(self, feeds: Mapping[int, Any], settings: Mapping[str, Any]) -> str:
        """The profile of a run to warm up and of several more. A session's profile can be read only once."""
        session = self._opened(**settings)
        session.run(None, self._named(feeds))
        began = time.perf_counter()
        for _ in range(_MOST_TIMED_RUNS):
            session.run(None, self._named(feeds))
            if time.perf_counter() - began > _ENOUGH_SECONDS:
                break
        return Path(session.end_profiling()).read_text(encoding="utf-8", errors="replace")

    def save_as_onnx(self, path: str) -> None:
        self._opened(optimized_model_filepath=path)

    def _named(self, feeds: Mapping[int, Any]) -> dict[str, Any]:
        return {self.interface.inputs[position].name: value for position, value in feeds.items()}

    def _opened(self, **settings: Any) -> Any:
        options = self._runtime.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        options.graph_optimization_level = getattr(self._runtime.GraphOptimizationLevel, LEVELS[self._level])
        options.intra_op_num_threads = self._threads
        for key, text in self._config.items():
            options.add_session_config_entry(key, text)
        for name, value in settings.items():
            setattr(options, name, value)
        session = self._runtime.InferenceSession(
            self._path,
            options,
            providers=[(self._provider, self._provider_options), *[_CPU] * (self._provider != _CPU)],
            disabled_optimizers=list(self._disabled),
            enable_fallback=False,
        )
        # It carries on without a provider whose libraries do not load.
        if self._provider not in session.get_providers():
            raise RefusalError(f"onnxruntime could not start its {self._provider}; check that provider's libraries")
        return session


def _provider(wanted: str, available: Sequence[str]) -> str:
    for name in available:
        if wanted.lower() in (name.lower(), name.lower().removesuffix("executionprovider")):
            return name
    raise NotRunnableError(f"this onnxruntime has no provider {wanted!r}; it has {', '.join(available)}")


def _asks_for_float16(option: tuple[str, str]) -> bool:
    """As TensorRT's `trt_fp16_enable=1` and OpenVINO's `precision=FP16` do."""
    key, value = map(str.lower, option)
    return value == "fp16" or ("fp16" in key and value in ("1", "true"))


def _port(value: Any) -> Port:
    element = value.type.removeprefix("tensor(").removesuffix(")")
    dtype = _DTYPE_NAMES.get(element, element) if value.type.startswith("tensor(") else None
    return Port(value.name, dtype, tuple(dim if isinstance(dim, int) else None for dim in value.shape or ()))
