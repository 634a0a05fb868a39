"""Timing each kernel of a target that reports to an observer."""

import time
from collections.abc import Callable, Mapping, Sequence

from span.analysis.nodes import fixed_exprs
from span.backends.targets import Program, Timer
from span.boundary.recording import KernelTime, Recording, Session
from span.ir.expr import Call, Expr
from span.ir.values import Value
from span.module import Module


def observing_timer(name: str, compile: Callable[..., Program]) -> Timer:
    def start(mod: Module, device: str) -> Session:
        seen: list[tuple[Expr, float, float]] = []

        def observe(expr: Expr, operands: Sequence[Value], value: Value, seconds: float) -> None:
            seen.append((expr, time.perf_counter() - seconds, seconds))

        program = compile(mod.main, kind="vm", device=device, observer=observe)

        def run(inputs: Mapping[str, Value]) -> Recording:
            seen.clear()
            started = time.perf_counter()
            program(arguments_of(mod, inputs))
            # Only under an observer is work on the weights repeated for each call.
            fixed = fixed_exprs(expr for expr, _, _ in seen)
            timed = [entry for entry in seen if isinstance(entry[0], Call) and entry[0] not in fixed]
            return Recording(
                name, {}, (), [KernelTime(e.label, [e], seconds, at - started) for e, at, seconds in timed]
            )

        return run

    return start


def arguments_of(mod: Module, inputs: Mapping[str, Value]) -> list[Value]:
    """A value for each parameter of the main function: the inputs, and the initial state."""
    return [inputs[param.name] if param.name in inputs else mod.state[param.name].initial for param in mod.main.params]
