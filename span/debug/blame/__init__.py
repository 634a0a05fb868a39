"""From a module, a line, a name or a tool's error message to the expressions, and so to their source."""

from span.debug.blame.search import Blame, blame

__all__ = ["Blame", "blame"]
