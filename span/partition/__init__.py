"""Setting apart the regions of a model that an accelerator can run, and saying why the rest cannot."""

from span.partition.partitioner import partition_for
from span.partition.report import Partition, Rejection
from span.partition.rules import Accelerator, Rule, require

__all__ = ["Accelerator", "Partition", "Rejection", "Rule", "partition_for", "require"]
