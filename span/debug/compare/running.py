"""A model's own file on a runtime."""

from collections.abc import Mapping, Sequence
from typing import Any

from span.boundary.format import Source
from span.boundary.recording import Recording, Session
from span.debug.compare.recorded import Recorder
from span.ir.values import Value
from span.module import Module
from span.runtimes.table import On, runtime_name, start_session


class RuntimeRecorder(Recorder):
    """`mod` is the source's module as it is compared, in which some inputs may be state.

    `fed` holds what the file itself was given in each of the latest calls, that state included.
    """

    def __init__(self, source: Source, mod: Module, on: On, options: Mapping[str, Any]) -> None:
        super().__init__(mod, runtime_name(on), self._session_with_state)
        self.source, self.on, self.options = source, on, options
        self.fed: list[dict[str, Value]] = []
        self._initial = {name: one.initial for name, one in mod.state.items() if name not in source.mod.state}

    def record(self, calls: Sequence[Mapping[str, Value]]) -> list[Recording]:
        self.fed = [{**inputs, **self._initial} for inputs in calls]
        return super().record(self.fed)

    def _session_with_state(self) -> Session:
        """An export has its state as trailing inputs and outputs, so the caller has to carry it."""
        session = start_session(self.on, self.source, self.options)
        updates = self.source.mod.output_names[len(self.mod.output_names) :]
        state: dict[str, Value] = {}

        def run(inputs: Any) -> Recording:
            inputs.update(state)
            recording = session(inputs)
            state.update(zip(self._initial, map(recording.outputs.get, updates), strict=True))
            return recording

        return run
