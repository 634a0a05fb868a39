"""Kept nodes in the user's terms: by module, with repeated blocks told once."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from span.debug.places import line_of
from span.debug.precision.report import KeptGroup, KeptNode
from span.ir.spans import Span

# The words of a path, and the numbers between them.
_Words: TypeAlias = tuple[str, ...]
_Numbers: TypeAlias = tuple[str, ...]
# A block's index stands alone, as in layers.3.fc1. In a node's name, any number is a count.
_INDEX = re.compile(r"(?<![^./_])(\d+)(?![^./_])")
_SHORTEST_RUN = 3


def grouped(nodes: Sequence[KeptNode], weights: Sequence[float], everything: Iterable[Span]) -> list[KeptGroup]:
    """The groups with the weightiest nodes first. A star stands for every number that `everything` has in its place."""
    known: dict[_Words, set[_Numbers]] = defaultdict(set)
    for words, numbers in map(_path, everything):
        known[words].add(numbers)
    weight_of = dict(zip(map(id, nodes), weights, strict=True))
    alike: dict[tuple[_Words, str], dict[_Numbers, list[KeptNode]]] = defaultdict(lambda: defaultdict(list))
    for node in nodes:
        words, numbers = _path(node.span)
        # Without modules, only a line or a cause says that two nodes of like names belong together.
        alike[words, "" if node.span.scope else line_of(node.span) or node.cause][numbers].append(node)
    groups = []
    for (words, _), by_numbers in alike.items():
        for fields, members in _patterns(by_numbers, known[words]):
            lead = max(members, key=lambda node: weight_of[id(node)])
            pattern = "".join(word + field for word, field in zip(words, [*fields, ""], strict=True))
            share = sum(node.share for node in members)
            groups.append((weight_of[id(lead)], KeptGroup(pattern, line_of(lead.span), lead.reason, share, members)))
    return [group for _, group in sorted(groups, key=lambda entry: -entry[0])]


def _path(span: Span) -> tuple[_Words, _Numbers]:
    parts = _INDEX.split(span.scope or span.source_name)
    return tuple(parts[::2]), tuple(parts[1::2])


def _patterns(
    kept: Mapping[_Numbers, list[KeptNode]], known: Collection[_Numbers]
) -> Iterator[tuple[Sequence[str], list[KeptNode]]]:
    """One pattern if every instance is kept. Else one for each set that differs only in the most varied number."""
    columns = [set(column) for column in zip(*kept, strict=True)]
    if len(kept) == 1 or set(kept) == set(known):
        yield ["*" if len(column) > 1 else min(column) for column in columns], [x for its in kept.values() for x in its]
        return
    at = max(range(len(columns)), key=lambda at: len(columns[at]))
    families: dict[_Numbers, list[_Numbers]] = defaultdict(list)
    for numbers in kept:
        families[numbers[:at] + numbers[at + 1 :]].append(numbers)
    for rest, family in families.items():
        is_whole = 1 < len(family) == sum(numbers[:at] + numbers[at + 1 :] == rest for numbers in known)
        field = "*" if is_whole else _listed([numbers[at] for numbers in family])
        yield [*rest[:at], field, *rest[at:]], [node for numbers in family for node in kept[numbers]]


def _listed(numbers: Sequence[str]) -> str:
    """As in {0,3-7}."""
    runs: list[list[str]] = []
    for number in sorted(numbers, key=int):
        if runs and int(runs[-1][-1]) + 1 == int(number):
            runs[-1].append(number)
        else:
            runs.append([number])
    text = ",".join(f"{run[0]}-{run[-1]}" if len(run) >= _SHORTEST_RUN else ",".join(run) for run in runs)
    return f"{{{text}}}" if numbers[1:] else text
