"""Arm's Ethos-U, by its compiler Vela.

The compiled file says which operators stay on the CPU: all that it holds besides the NPU's own. The warnings say why.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from span.boundary.format import Source
from span.errors import NotRunnableError, counted
from span.partition.answers import Answer
from span.partition.tools.child import run_python, tflite_files
from span.partition.tools.tflite_file import Operator, Tensor, TFLiteFile, model_content
from span.support.extras import require_installed

_NPU_OPERATOR = "ethos-u"
_WARNING = re.compile(
    r"^Warning \([^)]*\) operator: ([^,\n]*), ofm: '(.*)'\nReason: (.*(?:\n(?!Warning).+)?)", re.MULTILINE
)


def ask(source: Source, *, configuration: str) -> Answer:
    require_installed("ethosu", "Partitioning for Ethos-U")
    file = TFLiteFile(*model_content(source))
    content, names = file.with_distinct_names()
    with tflite_files([content]) as [path]:
        options = ["--accelerator-config", configuration, "--output-dir", str(path.parent)]
        printed = run_python("Vela", "-m", "ethosu.vela", path, *options)
        compiled = TFLiteFile(path.with_stem(f"{path.stem}_vela").read_bytes())
    warnings = _WARNING.findall(printed)
    on_cpu = [operator for operator in compiled.operators if operator.op_type != _NPU_OPERATOR]
    refused = [operator for operator in _originals(on_cpu, file.operators, names) if operator.op_type != _NPU_OPERATOR]
    programs = len(compiled.operators) - len(on_cpu)
    return Answer(
        file.refusals({operator: _reason(operator, names, warnings) for operator in refused}),
        [f"Vela compiled it for {configuration}, into {counted(programs, 'NPU operator')}."],
        {"configuration": configuration, "npu_operators": programs},
    )


def _originals(kept: Iterable[Operator], given: Iterable[Operator], names: Mapping[Tensor, str]) -> Iterator[Operator]:
    """For each operator that Vela kept, the one of its type that shares its results' names, or else its operands'."""
    unmatched: dict[str, list[Operator]] = defaultdict(list)
    for operator in given:
        unmatched[operator.op_type].append(operator)
    for operator in kept:
        outputs, inputs = ({tensor.name for tensor in side} for side in (operator.outputs, operator.inputs))
        shared = {
            other: (sum(names[t] in outputs for t in other.outputs), sum(names[t] in inputs for t in other.inputs))
            for other in unmatched[operator.op_type]
        }
        if not shared:
            raise NotRunnableError(f"Vela left a {operator.op_type} on the CPU that is no operator of the file")
        original = max(shared, key=shared.__getitem__)
        unmatched[operator.op_type].remove(original)
        yield original


def _reason(operator: Operator, names: Mapping[Tensor, str], warnings: list[tuple[str, str, str]]) -> str:
    """A warning names a result. Vela makes one up for an operator without any, and calls a fused activation apart."""
    results = {names[tensor] + ending for tensor in operator.outputs for ending in ("", "_act")}
    about = [(op_type, why) for op_type, name, why in warnings if name in results or not results]
    own = [why for op_type, why in about if op_type == operator.op_type]
    reason = next(
        iter(own or [why for _, why in about if results]),
        f"Vela leaves {operator.op_type} on the CPU without a warning",
    )
    # Without the tensors' names, operators with one cause have one reason.
    for tensor in (*operator.inputs, *operator.outputs):
        name = re.escape(names[tensor])
        reason = re.sub(rf" \({name}[^()\n]*\)|(?<=tensor) {name}(?= with)", "", reason)
    return ". ".join(line.strip().rstrip(".") for line in reason.splitlines())
