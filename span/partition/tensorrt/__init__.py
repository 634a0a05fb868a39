"""What TensorRT runs, as two tables. Both describe the ONNX that a region exports to."""

from dataclasses import replace
from typing import Literal

from span.errors import UsageError
from span.module import Module
from span.partition.partitioner import partition_by_rules
from span.partition.report import Partition
from span.partition.tensorrt.conservative import CONSERVATIVE
from span.partition.tensorrt.permissive import PERMISSIVE

RULE_SETS = {"conservative": CONSERVATIVE, "permissive": PERMISSIVE}
_ADVICE = (
    "The conservative rules refuse much that a current TensorRT takes. "
    'To see what it does take, use --for tensorrt, or partition_for(model, "tensorrt").'
)


def partition_for_tensorrt(mod: Module, rules: Literal["conservative", "permissive"] = "conservative") -> Partition:
    """The parts of a module that TensorRT can run, and the reason for each part that it cannot. No GPU is needed."""
    if rules not in RULE_SETS:
        raise UsageError(f"there are no rules named {rules!r}; choose from {', '.join(RULE_SETS)}")
    partition = partition_by_rules(mod, RULE_SETS[rules], "tensorrt")
    return replace(partition, rules=rules, notes=[_ADVICE] if rules == "conservative" and partition.rejected else [])
