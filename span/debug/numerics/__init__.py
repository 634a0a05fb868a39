"""Where NaN and Inf first appear, and what a narrower float could not hold."""

from span.debug.numerics.checking import check_numerics
from span.debug.numerics.report import Finding, Numerics
from span.debug.ranges import Range

__all__ = ["Finding", "Numerics", "Range", "check_numerics"]
