"""An `nn.Module` that was imported, called for real on the inputs of its import."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from importers.common.options import ImportOptions
from importers.pytorch.dtypes import dtype_named, to_tensor
from importers.pytorch.eager.arguments import Arguments
from importers.pytorch.eager.journal import Journal
from importers.pytorch.eager.nesting import leaves
from importers.pytorch.eager.recorder import Recorder, copied
from importers.pytorch.eager.stacks import CallStack
from importers.pytorch.eager.tensors import Tensors
from importers.pytorch.eager.watching import Watcher, tensors_in
from importers.pytorch.export.decompositions import TRACING
from importers.pytorch.export.graph import ExportNode
from importers.pytorch.importer import import_call
from span.boundary.format import Source
from span.boundary.recording import Recording, Session
from span.ir.spans import Origin
from span.ir.values import Value
from span.module import Module

RUNNER = f"torch {torch.__version__}"
_Inputs = Mapping[str, Value]


def live_module(source: Source) -> "LiveModule | None":
    """None if the import's inputs are not just the tensors among its examples, as when an int was left dynamic."""
    arguments, constants = Arguments(source.options["example_inputs"]), source.options.get("constants", {})
    names = [name for name, _ in source.options.get("input_infos") or ()] or arguments.names(source.model)
    free = [name for name in names if name not in constants]
    if len(free) != len(source.mod.inputs):
        return None
    # Export spells some names in its own way.
    renamed = {} if set(free) == set(source.mod.inputs) else dict(zip(free, source.mod.inputs, strict=True))
    return LiveModule(source, arguments, [renamed.get(name, name) for name in names])


class LiveModule:
    """`names` are those of the inputs that the tensors in `arguments` are."""

    def __init__(self, source: Source, arguments: Arguments, names: Sequence[str]) -> None:
        self._source = source
        self._module = source.model
        self._arguments = arguments
        self._names = names

    def start(self, *, carries: bool = True, observes: bool = False) -> Session:
        """Unless it `carries` state, each call is a first one. If it `observes`, inner tensors are recorded too."""
        journal = Journal(self._module) if carries else None

        def run(inputs: _Inputs) -> Recording:
            outer, tensors = journal or Journal(self._module), self._tensors(inputs)
            with TRACING, warnings.catch_warnings(action="ignore"), outer.applied():
                if observes:
                    return self._observed(outer, tensors)
                return Recording(RUNNER, self._outputs(self._call(Watcher(outer), tensors)))

        return run

    def record(self, calls: Sequence[_Inputs]) -> Module:
        kept = {name: self._source.options.get(name) for name in ("constants", "custom_convert_map")}
        # Undoing the earlier calls would change weights that are views.
        options = ImportOptions.of(**kept, unsupported="opaque", mmap=len(calls) == 1)
        journal = Journal(self._module)
        with TRACING, warnings.catch_warnings(action="ignore"), journal.applied():
            for inputs in calls[:-1]:
                self._call(Watcher(journal), self._tensors(inputs))
            arguments = self._arguments.with_tensors(self._tensors(calls[-1]))
            mod, _ = import_call(self._module, arguments, self._names, options)
        names = self._source.mod.output_names
        return mod.replace(output_names=names) if len(names) == len(mod.output_names) else mod

    def _observed(self, outer: Journal, tensors: Sequence[Any]) -> Recording:
        seen: list[tuple[str, Value]] = []

        def observe(node: ExportNode, result: Any) -> None:
            key = _key(Origin("", node.name, node.op_type, node.scope, node.frames))
            seen.extend((key, copied(tensor)) for tensor in tensors_in(result))

        # What earlier calls made is now among the module's own tensors.
        known = Tensors(Journal(self._module), copies=False)
        for name, tensor in zip(self._names, tensors, strict=True):
            known.define(tensor, name)
        recorder = Recorder(outer, known, CallStack(self._module), observe=observe)
        return Recording(RUNNER, self._outputs(self._call(recorder, tensors)), seen, key=_key)

    def _call(self, watcher: Watcher, tensors: Sequence[Any]) -> Any:
        return watcher.run(self._module, *self._arguments.holding(tensors))

    def _tensors(self, inputs: _Inputs) -> list[Any]:
        given = {**self._source.options.get("constants", {}), **inputs}
        return [
            to_tensor(np.asarray(given[name], dtype_named(example.dtype))).to(example.device)
            for name, example in zip(self._names, self._arguments.tensors, strict=True)
        ]

    def _outputs(self, result: Any) -> dict[str, Value]:
        """In order. Those that the import lacks are numbered."""
        if self._source.options.get("capture") != "eager":
            result = torch.utils._pytree.tree_leaves(result)
        values = [copied(x) if torch.is_tensor(x) else np.asarray(x) for _, x in leaves(result, numbers=True)]
        names = [*self._source.mod.outputs]
        names += [f"result {at}" for at in range(len(names), len(values))]
        return dict(zip(names, values, strict=False))


def _key(origin: Origin) -> str:
    """A node's name counts the nodes before it, which another call need not have: it may find a table in a cache."""
    return f"{origin.op_type} {origin.scope} {origin.location}"
