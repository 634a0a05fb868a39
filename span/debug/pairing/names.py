"""Pairing two models' inputs and outputs by their names."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from span.errors import UsageError
from span.module import Module

_DECORATION = re.compile(r"^serving_default_|:0$")
# Names that tools hand out by position, and so say nothing of what a tensor holds.
_NUMBERED = re.compile(r"(output|Identity|(Stateful)?PartitionedCall)?[_:.]?\d*")


def split_pairs(a: Module, b: Module, pairs: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The pairs of inputs and the pairs of outputs among those given by hand."""
    inputs, outputs = {}, {}
    for given, other_given in pairs.items():
        name, other = a.aliases.get(given, given), b.aliases.get(other_given, other_given)
        if name in a.inputs and other in b.inputs:
            inputs[name] = other
        elif name in a.outputs and other in b.outputs:
            outputs[name] = other
        else:
            known = [f"  {side}: {', '.join(map(repr, [*m.inputs, *m.outputs]))}" for side, m in (("A", a), ("B", b))]
            raise UsageError("\n".join([f"{given!r} and {other_given!r} are not two inputs or two outputs", *known]))
    return inputs, outputs


def by_name(
    a: Module, ours: Collection[str], b: Module, theirs: Collection[str], by_hand: Mapping[str, str]
) -> dict[str, str]:
    """The pairs that were given by hand, and those whose names or aliases leave no doubt."""
    pairs, taken = dict(by_hand), set(by_hand.values())
    others = {spelling: name for name, spellings in _spellings(b, theirs).items() for spelling in spellings}
    for name, spellings in _spellings(a, ours).items():
        found = {others[spelling] for spelling in spellings if spelling in others} - taken
        if len(found) == 1 and name not in pairs:
            taken.update(found)
            pairs[name] = found.pop()
    return pairs


def _spellings(mod: Module, names: Collection[str]) -> dict[str, set[str]]:
    aliases = defaultdict(list)
    for alias, name in mod.aliases.items():
        aliases[name].append(alias)
    plain = {name: {_DECORATION.sub("", spelling) for spelling in (name, *aliases[name])} for name in names}
    return {name: {one for one in spellings if not _NUMBERED.fullmatch(one)} for name, spellings in plain.items()}
