"""TFLite Micro, by its own interpreter.

It stops at the first operator that it refuses. So if the model does not run, each operator is tried alone.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from span.boundary.format import Source
from span.partition.answers import Answer
from span.partition.tools.child import not_taken, run_script, tflite_files
from span.partition.tools.tflite_file import Operator, TFLiteFile, model_content
from span.support.extras import require_installed

_Outcome = Mapping[str, Any]

_NO_KERNEL = re.compile(r"Didn't find op for|Failed to get registration")
_NO_CAUSE = re.compile(r"Node .* failed to (prepare|invoke) with status|Python: ")
_ARENA = re.compile(r"Arena allocation total (\d+) bytes")
# These cannot run without other subgraphs or a variable, so alone they are asked only whether they have a kernel.
_NEED_CONTEXT = ("CALL_ONCE", "IF", "WHILE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")
# The methods of MicroMutableOpResolver that are not named by the usual rule.
_METHODS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "ethos-u": "EthosU",
}


def ask(source: Source) -> Answer:
    require_installed("tflite_micro", "Partitioning for TFLite Micro")
    file = TFLiteFile(*model_content(source))
    [whole] = _try([file.content])
    alone = {} if whole["ok"] else dict(zip(file.operators, _try(map(file.alone, file.operators)), strict=True))
    missing = {operator.op_type for operator, outcome in alone.items() if _NO_KERNEL.search(outcome["printed"])}
    reasons = {
        operator: f"TFLite Micro has no kernel for {operator.op_type}"
        if operator.op_type in missing
        else _cause(outcome)
        for operator, outcome in alone.items()
        if operator.op_type in missing or not (outcome["ok"] or operator.op_type in _NEED_CONTEXT)
    }
    if not whole["ok"] and not reasons:
        raise not_taken("TFLite Micro", _cause(whole))
    arena = int(found[1]) if (found := _ARENA.search(whole["printed"])) else None
    methods = _resolver_methods(operator for operator in file.operators if operator.op_type not in missing)
    notes = [_verdict(bool(reasons), arena), _resolver(methods)]
    return Answer(file.refusals(reasons), notes, {"op_resolver": methods, "arena_bytes": arena})


def _try(contents: Iterable[bytes]) -> list[_Outcome]:
    with tflite_files(contents) as paths:
        return list(run_script("TFLite Micro", "try_on_micro.py", paths))


def _cause(outcome: _Outcome) -> str:
    """What the kernel printed, without the folders of its source."""
    lines = [
        re.sub(r"^\S*/(?=\w+\.(cc|h)\b)", "", line.strip()) for line in outcome["printed"].splitlines() if line.strip()
    ]
    causes = [line for line in lines if not _NO_CAUSE.match(line)]
    if outcome["signal"]:
        return "; ".join([*causes, f"TFLite Micro's kernel stops the program ({outcome['signal']})"])
    return "; ".join(dict.fromkeys(causes or lines))


def _verdict(refused: bool, arena: int | None) -> str:
    if refused:
        return "TFLite Micro has nothing to fall back on, so the model runs only once every refusal is gone."
    return "The model runs on TFLite Micro" + (f", in an arena of {arena:,} bytes on this machine." if arena else ".")


def _resolver_methods(operators: Iterable[Operator]) -> list[str]:
    def method(op_type: str) -> str:
        usual = op_type.title().replace("_", "") if op_type.isupper() else op_type.removeprefix("Signal")
        return f"Add{_METHODS.get(op_type, usual)}"

    return sorted({method(operator.op_type) for operator in operators})


def _resolver(methods: Sequence[str]) -> str:
    calls = "".join(f"\n  resolver.{method}();" for method in methods)
    return f"Its op resolver:\n  tflite::MicroMutableOpResolver<{len(methods)}> resolver;{calls}"
