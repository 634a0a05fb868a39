"""Finding which output of one call is which input of the next: by names, then by data flow, then by order."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from span.data.roles import snake_case
from span.ir.dims import provably_different
from span.ir.expr import Call, Expr, Tuple, Var
from span.ir.types import TensorType, Type
from span.ir.visit import walk
from span.module import Module

# What tells a cache's input from its output, or says nothing.
_TENSES = frozenset({"past", "present", "new", "next", "updated", "prev", "cache"})
_FILLERS = _TENSES | {"in", "input", "out", "output", "n"}
_WRITES = ("scatter", "where", "cast")


def feedback(
    inputs: Mapping[str, Type], mod: Module, outputs: Collection[str], *, guess: bool = True
) -> dict[str, str]:
    """For those of `inputs` that one of these outputs of `mod` feeds, its name. The inputs may be another model's.

    Names come first, because they are what the model's users go by. Without `guess`, nothing else counts.
    """
    types = {name: type_ for name, type_ in mod.outputs.items() if name in outputs}
    by_stem = _by_stem(types)
    found = {name: by_stem[stem] for stem, name in _by_stem(inputs).items() if stem in by_stem}
    found = {name: output for name, output in found.items() if _fits(inputs[name], types[output])}
    if guess:
        _add_by_data_flow(found, inputs, types, _results(mod))
        _add_by_order(found, inputs, types)
    return {name: found[name] for name in inputs if name in found}


def _add_by_data_flow(
    found: dict[str, str], inputs: Mapping[str, Type], outputs: Mapping[str, Type], results: Mapping[str, Expr]
) -> None:
    for output in [name for name in outputs if name not in found.values() and name in results]:
        kept = _kept_in(results[output]).intersection(inputs).difference(found)
        if len(kept) == 1 and _fits(inputs[min(kept)], outputs[output]):
            found[min(kept)] = output


def _add_by_order(found: dict[str, str], inputs: Mapping[str, Type], outputs: Mapping[str, Type]) -> None:
    for name in [name for name in inputs if name not in found]:
        free = (x for x, type_ in outputs.items() if x not in found.values() and _fits(inputs[name], type_))
        if (first := next(free, None)) is not None:
            found[name] = first


def _by_stem(names: Iterable[str]) -> dict[tuple[str, ...], str]:
    """`past_key_values.0.key` and `present.0.key` have one stem. `input_1` and `output_1` have none."""
    holders = defaultdict(list)
    for name in names:
        words = re.findall(r"[a-z]+|\d+", re.sub("key_?values", "", snake_case(name)))
        stem = tuple(word for word in words if word not in _FILLERS)
        if any(map(str.isalpha, stem)) or _TENSES.intersection(words):
            holders[stem].append(name)
    return {stem: found[0] for stem, found in holders.items() if len(found) == 1}


def _fits(given: Type, made: Type) -> bool:
    """A cache may grow along one axis."""
    if not isinstance(given, TensorType) or not isinstance(made, TensorType):
        return False
    alike = given.dtype == made.dtype and len(given.shape) == len(made.shape)
    return alike and sum(map(provably_different, given.shape, made.shape)) <= 1


def _results(mod: Module) -> dict[str, Expr]:
    body = mod.main.body
    while isinstance(body, Call) and body.op.name == "after":
        body = body.args[-1]
    return dict(zip(mod.outputs, body.fields, strict=False)) if isinstance(body, Tuple) else {}


def _kept_in(result: Expr) -> set[str]:
    """The inputs whose elements the result may hold unchanged."""

    def keeps(expr: Expr) -> bool:
        moves = isinstance(expr, Call) and (expr.op.moves is not None or expr.label.startswith(_WRITES))
        return moves or isinstance(expr, Var)

    return {expr.name for expr in walk([result], keeps) if isinstance(expr, Var)}
