"""An onnxruntime session whose errors name the expression at fault."""

import re
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from span.backends.onnx_export.model import ExportedModel
from span.errors import ExecutionError, SpanError, TargetError
from span.ir.expr import Call, Expr
from span.ir.values import Value
from span.support.extras import require
from span.support.quoting import printable

_FATAL_ONLY = 4
# The ways in which onnxruntime's messages quote a node's name.
_NODE_NAME = re.compile(
    r"Name:'(.*?)' Status Message: | node with name '(.*?)'$|Node \((.*?)\) (?:Op|of type|output|has)", re.DOTALL | re.M
)
_SOURCE_LOCATION = re.compile(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(?:cc|h):\d+ .*?\)(?: const)? (?=[A-Za-z])")


def open_session(model: ExportedModel, *, optimize: bool = True, threads: int = 0, **settings: Any) -> Any:
    """An `InferenceSession` on the CPU. `settings` are further attributes of its `SessionOptions`."""
    runtime = require("onnxruntime", "the onnxruntime target")
    options = runtime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads
    # Its integer kernels for QDQ groups can overflow, and its weight-only ones quantise the activations too.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    if not optimize:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for name, value in settings.items():
        setattr(options, name, value)

    def start(source: bytes | str) -> Any:
        return runtime.InferenceSession(source, options, providers=["CPUExecutionProvider"], enable_fallback=False)

    if not model.needs_external_data:
        return start(model.proto().SerializeToString())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        model.save(path := Path(folder, "model.onnx"))
        return start(str(path))


class Session:
    """Runs a model on named inputs.

    onnxruntime renames the nodes that it fuses, and some of its rewrites fail on valid models. So after any
    error the model is tried as it was written. An error there is the one raised; without one, the first is a warning.
    onnxruntime's errors share no base class.
    """

    def __init__(self, model: ExportedModel, threads: int = 0) -> None:
        self._model = model
        self._threads = threads
        self._as_written: Any = None
        try:
            self._session = open_session(model, threads=threads)
        except SpanError:
            raise
        except Exception as error:
            self._give_up_optimizing(error)

    def run(self, feeds: Mapping[str, Value]) -> Sequence[Value]:
        if self._session is self._as_written:
            return self._run_as_written(feeds)
        try:
            return list(self._session.run(None, feeds))
        except Exception as error:
            results = self._run_as_written(feeds)
            self._give_up_optimizing(error)
            return results

    def _give_up_optimizing(self, error: Exception) -> None:
        self._session = self._unoptimized()
        warnings.warn(
            f"onnxruntime runs this model without its optimisations, as they failed: {self._blame(error)[1]}",
            RuntimeWarning,
            stacklevel=3,
        )

    def _run_as_written(self, feeds: Mapping[str, Value]) -> Sequence[Value]:
        session = self._unoptimized()
        try:
            return list(session.run(None, feeds))
        except Exception as error:
            expr, reason = self._blame(error)
            if isinstance(expr, Call) and expr.op.name == "check":
                raise ExecutionError("\n".join(map(printable, expr.attrs["message"].split("\n"))), expr.span) from error
            what = expr.label if expr else "the model"
            raise ExecutionError(f"{what} failed on onnxruntime: {reason}", expr.span if expr else None) from error

    def _unoptimized(self) -> Any:
        try:
            self._as_written = self._as_written or open_session(self._model, optimize=False, threads=self._threads)
        except SpanError:
            raise
        except Exception as error:
            expr, reason = self._blame(error)
            what = expr.label if expr else "the model"
            raise TargetError(f"onnxruntime cannot run {what}: {reason}", expr.span if expr else None) from error
        return self._as_written

    def _blame(self, error: Exception) -> tuple[Expr | None, str]:
        """The innermost node that a message names, after any loops and branches around it, and the reason."""
        expr, reason = None, str(error)
        for match in _NODE_NAME.finditer(str(error)):
            expr = self._model.exprs.get(match[match.lastindex or 0], expr)
            if match[1] is not None:
                reason = str(error)[match.end() :]
        return expr, printable(" ".join(_SOURCE_LOCATION.sub("", reason).split()))
