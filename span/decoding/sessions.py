"""What runs a graph from call to call."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from span.backends.executor import create_executor
from span.boundary.format import Source
from span.boundary.recording import Recording, Session
from span.errors import MissingDependencyError, NotRunnableError
from span.ir.values import Value
from span.runtimes.failures import reported
from span.runtimes.table import On, runtime_name, start_session

Start: TypeAlias = Callable[[Source], Session]

INTERPRETER = "Modelspan's interpreter"


def interpreted(source: Source, target: str = "numpy", device: str = "cpu") -> Session:
    compiled = create_executor("vm", source.mod, device, target).evaluate()

    def run(inputs: Mapping[str, Value]) -> Recording:
        return Recording(INTERPRETER, dict(zip(source.mod.outputs, compiled.outputs_for((), inputs), strict=True)))

    return run


def runtime(on: On | None, options: Mapping[str, Any]) -> Start:
    """The one that was chosen. Otherwise the file's own runtime or framework if it is here, or the interpreter."""

    def start(source: Source) -> Session:
        chosen = source.own_runtime if on is None else on
        reference = source.format.reference if source.format else None
        if chosen == "none" or (chosen is None and reference is None):
            return interpreted(source)
        try:
            if chosen is None and reference is not None:
                return reported("its own framework", lambda: reference(source))
            assert chosen is not None
            return reported(runtime_name(chosen), lambda: start_session(chosen, source, options))
        except (MissingDependencyError, NotRunnableError):
            if on is not None:
                raise
            return interpreted(source)

    return start
