"""What TensorRT runs, as two tables. Both describe the ONNX that a region exports to."""

from dataclasses import replace
from typing import Literal

from span.errors import UsageError
from span.module import Module
from span.partition.partitioner import partition_for
from span.partition.report import Partition
from span.partition.tensorrt.conservative import CONSERVATIVE
from span.partition.tensorrt.permissive import PERMISSIVE

RULE_SETS = {"conservative": CONSERVATIVE, "permissive": PERMISSIVE}


def partition_for_tensorrt(mod: Module, rules: Literal["conservative", "permissive"] = "conservative") -> Partition:
    """The parts of a module that TensorRT can run, and the reason for each part that it cannot. No GPU is needed."""
    if rules not in RULE_SETS:
        raise UsageError(f"there are no rules named {rules!r}; choose from {', '.join(RULE_SETS)}")
    return replace(partition_for(mod, RULE_SETS[rules]), rules=rules)
