"""The string ops that mean the same in ONNX. Those for case, patterns and numbers differ in their details."""

from span.backends.onnx_export.emitters.table import direct, emitter
from span.backends.onnx_export.operators import Site
from span.ir.expr import Expr

direct(string_concat="StringConcat")


@emitter("string_split")
def string_split(site: Site, x: Expr, *, delimiter: str | None, most_splits: int) -> Expr | None:
    # Without a delimiter, ONNX splits at spaces and not at other white space.
    if not delimiter:
        return None
    return site.node("StringSplit", x, delimiter=delimiter, maxsplit=most_splits if most_splits >= 0 else None)
