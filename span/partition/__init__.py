"""Setting apart the regions of a model that an accelerator can run, and saying why the rest cannot."""

from span.partition.accelerators import partition_for, register_accelerator
from span.partition.answers import Answer, Refusal, Tool
from span.partition.report import Partition, Rejection
from span.partition.rules import Accelerator, Rule, require

__all__ = [
    "Accelerator",
    "Answer",
    "Partition",
    "Refusal",
    "Rejection",
    "Rule",
    "Tool",
    "partition_for",
    "register_accelerator",
    "require",
]
