"""Rewrites of a module. Each keeps its values and its spans, and gives the module itself if nothing changed."""

from span.passes.common_subexpressions import merge_common_subexpressions
from span.passes.composites import recognize_composites
from span.passes.constant_folding import fold_constants
from span.passes.dead_code import remove_dead_code
from span.passes.layer_folding import fold_into_layers
from span.passes.pipeline import PASSES
from span.passes.rewriting import Rewriter, rewrite
from span.passes.simplification import simplify
from span.passes.transposes import cancel_transposes

__all__ = [
    "PASSES",
    "Rewriter",
    "cancel_transposes",
    "fold_constants",
    "fold_into_layers",
    "merge_common_subexpressions",
    "recognize_composites",
    "remove_dead_code",
    "rewrite",
    "simplify",
]
