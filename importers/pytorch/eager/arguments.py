"""The arguments of a call, whose tensors are a module's inputs."""

import copy
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from importers.pytorch.dtypes import to_tensor
from importers.pytorch.eager.nesting import Path, rebuilt
from span.module import unique_names


class Arguments:
    """`examples` are a tuple of arguments, a dict of them by name, or just one. A NumPy array stands for a tensor.

    `tensors` are those inside them, in order.
    """

    def __init__(self, examples: Any) -> None:
        examples = dict(examples) if isinstance(examples, Mapping) else examples
        if any(isinstance(leaf, np.ndarray) for leaf in torch.utils._pytree.tree_leaves(examples)):
            examples = torch.utils._pytree.tree_map_only(np.ndarray, to_tensor, examples)
        self.kwargs: dict[str, Any] = examples if isinstance(examples, dict) else {}
        self.args = tuple(examples) if isinstance(examples, list | tuple) else () if self.kwargs else (examples,)
        self.tensors: list[Any] = []
        self._paths: list[Path] = []
        self._rebuilt(self._note)

    def names(self, module: Any) -> list[str]:
        """For each tensor, its parameter's name and then the keys that lead to it."""
        by_position = dict(zip(range(len(self.args)), _positional_names(module), strict=False))
        parts = ((by_position[key] if isinstance(key, int) else key, *keys) for key, *keys in self._paths)
        return list(unique_names("_".join(map(str, path)) for path in parts))

    def holding(self, tensors: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Arguments that a call may change freely, with these in the places of `self.tensors`."""
        remaining = iter(tensors)
        return self._rebuilt(lambda path, tensor: next(remaining))

    def with_tensors(self, tensors: Sequence[Any]) -> "Arguments":
        other = copy.copy(self)
        (other.args, other.kwargs), other.tensors = self.holding(tensors), list(tensors)
        return other

    def _note(self, path: Path, tensor: Any) -> Any:
        self._paths.append(path)
        self.tensors.append(tensor)
        return tensor

    def _rebuilt(self, replace: Callable[[Path, Any], Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        copies: dict[int, Any] = {}
        args = tuple(rebuilt(value, replace, (at,), copies) for at, value in enumerate(self.args))
        return args, {name: rebuilt(value, replace, (name,), copies) for name, value in self.kwargs.items()}


def _positional_names(module: Any) -> Iterator[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    yield from (item.name for item in parameters if item.kind in (item.POSITIONAL_ONLY, item.POSITIONAL_OR_KEYWORD))
    rest = next((item.name for item in parameters if item.kind is item.VAR_POSITIONAL), "args")
    yield from (f"{rest}_{index}" for index in itertools.count())
