"""`from_pytorch`: TorchScript and torch.export, as live objects or as files."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from importers.common.builder import Builder
from importers.common.driver import Outputs, import_model
from importers.common.nodes import Unsupported
from importers.common.options import CustomConverter, ImportOptions, SharedKeywords
from importers.common.stacks import warn_caller
from importers.pytorch.evaluation.attributes import KnownState
from importers.pytorch.evaluation.evaluator import Evaluator
from importers.pytorch.export.decompositions import TRACING, decompose, find_decomposition
from importers.pytorch.export.graph import ExportNode, Program, UserInput
from importers.pytorch.export.interpreter import convert_program, needs_converter
from importers.pytorch.files import HOW_TO_EXPORT, open_model
from importers.pytorch.input_infos import InputInfo, with_input_infos
from importers.pytorch.nodes import TorchNode
from importers.pytorch.table import aten
from importers.pytorch.values import RankIsAsked
from span.errors import InputError, InvalidModelError, OptionError, UsageError
from span.ir.dtypes import Array
from span.module import Module
from span.support.collector import collector_paused
from span.support.extras import require

if TYPE_CHECKING:
    from importers.pytorch.eager.arguments import Arguments

Capture = Literal["export", "eager"]
_Imported = tuple[Module, dict[str, Array]]


@collector_paused()
def from_pytorch(
    model: Any,
    input_infos: Sequence[InputInfo] | None = None,
    custom_convert_map: Mapping[str, CustomConverter] | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    capture: Capture = "export",
    **keywords: Unpack[SharedKeywords],
) -> _Imported:
    """Import a PyTorch model, and return the module with its weights by name.

    `model` is a traced or scripted module, an `ExportedProgram`, the path of a .pt or .pt2 file, or an
    `nn.Module`, which is exported with `example_inputs` and `dynamic_shapes`. `input_infos` names the
    inputs in order, each as `(name, shape)` or `(name, (shape, dtype))`.

    With `capture="eager"`, an `nn.Module` is not exported: one real call on `example_inputs` is recorded.
    """
    options = ImportOptions.of(custom_convert_map=custom_convert_map, **keywords)
    names, options = with_input_infos(input_infos, options)
    is_file = isinstance(model, str | os.PathLike)
    title = Path(model).name if is_file else "the model"
    if capture != "export":
        return _import_eagerly(model, example_inputs, dynamic_shapes, capture, names, options)
    if is_file:
        model = open_model(Path(model), options)
    if not isinstance(model, Program):
        torch = require("torch", "Importing a PyTorch model")
        if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
            if dynamic_shapes is not None:
                raise UsageError("dynamic_shapes is for torch.export; name a size in input_infos, as in ('batch', 3)")
            return _import_script(model, names, example_inputs, options, title, copy=not is_file)
        model = read_exported(torch, model, example_inputs, dynamic_shapes)
    elif example_inputs is not None or dynamic_shapes is not None:
        raise _already_exported(example_inputs)
    return _import_program(model, names, options, title)


def _import_script(
    model: Any, names: Sequence[str], examples: Any, options: ImportOptions, title: str, *, copy: bool
) -> _Imported:
    from importers.pytorch.script.model import ScriptModel

    _warn_if_training(model)
    script = ScriptModel(model, names, examples, copy_weights=copy)
    return _import(script.convert, script.operator_nodes, options, title)


def _import_program(program: Program, names: Sequence[str], options: ImportOptions, title: str) -> _Imported:
    given = [item for item in program.inputs if isinstance(item, UserInput)]
    if names and len(names) != len(given):
        raise InputError(f"input_infos has {len(names)} entries, but the inputs are {[item.name for item in given]}")
    renamed = {id(item): dataclasses.replace(item, name=name) for item, name in zip(given, names, strict=False)}
    program = dataclasses.replace(program, inputs=[renamed.get(id(item), item) for item in program.inputs])
    if training := next(filter(_trains, program.graph.all_nodes()), None):
        warn_caller(f"the model was exported in training mode, as {training.name} shows; call eval() first")
    return _import(
        lambda evaluator: convert_program(evaluator, program),
        lambda: filter(needs_converter, program.graph.all_nodes()),
        options,
        title,
    )


def _import(
    convert: Callable[[Evaluator], Outputs],
    nodes: Callable[[], Iterable[TorchNode]],
    options: ImportOptions,
    title: str,
) -> _Imported:
    known = KnownState()

    def attempt(builder: Builder) -> Outputs:
        try:
            return convert(Evaluator(builder, known, decompose))
        except RankIsAsked:
            known.tracks_placeholders = True
            known.later_values.clear()
            raise
        except Unsupported as reason:
            raise InvalidModelError(f"cannot import {title}: {reason}") from None

    return import_model("pytorch", aten, options, attempt, nodes=lambda: filter(_is_beyond_torch, nodes()), title=title)


def _is_beyond_torch(node: TorchNode) -> bool:
    """Whether neither a converter nor one of torch's decompositions covers the node."""
    try:
        return not aten.find(node) and not find_decomposition(node)
    except Unsupported:
        return True


def _import_eagerly(
    model: Any, examples: Any, dynamic_shapes: Any, capture: str, names: Sequence[str], options: ImportOptions
) -> _Imported:
    torch = require("torch", "Importing a PyTorch model")
    if capture != "eager":
        raise UsageError(f'capture is "export" or "eager", not {capture!r}')
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise OptionError('capture="eager" is for a live nn.Module, and this model is already a graph', "capture")
    if dynamic_shapes is not None:
        raise UsageError('capture="eager" records one call, whose sizes are fixed, so it takes no dynamic_shapes')
    return import_call(model, _arguments(torch, model, examples), names, options)


def import_call(module: Any, arguments: "Arguments", names: Sequence[str], options: ImportOptions) -> _Imported:
    """That a converter refuses a node shows only in the import. If it may stay opaque, the call is recorded again."""
    from importers.pytorch.eager.capture import record_call

    refused: set[tuple[Any, ...]] = set()

    def stays_opaque(node: ExportNode) -> bool:
        if options.unsupported != "opaque" or node.op_type in options.custom_convert_map:
            return False
        return _is_beyond_torch(node) or (node.op_type, node.scope, node.frames) in refused

    def record() -> tuple[Program, list[str]]:
        with TRACING:
            return record_call(module, arguments, stays_opaque, copies=not options.mmap)

    program, lost = record()
    if lost:
        warn_caller(f"the call assigns {', '.join(lost[:3])}, which cannot be state; every run starts as this call did")
    if options.unsupported == "opaque":
        imported = _import_program(program, names, dataclasses.replace(options, spans=True), "the model")
        origins = (expr.span.node for expr in imported[0].exprs() if expr.label == "opaque" and expr.span)
        refused.update((origin.op_type, origin.scope, origin.frames) for origin in origins if origin)
        if refused:
            program, _ = record()
        elif options.spans:
            return imported
    return _import_program(program, names, options, "the model")


def read_exported(torch: Any, model: Any, examples: Any, dynamic_shapes: Any) -> Program:
    from importers.pytorch.export.live import read_program
    from importers.pytorch.exporting import export_module

    if isinstance(model, torch.nn.Module):
        model = export_module(model, _arguments(torch, model, examples), dynamic_shapes)
    elif isinstance(model, Mapping):
        raise InvalidModelError(
            f"a state_dict holds weights but no graph. Load it into its model, and export that:\n{HOW_TO_EXPORT}"
        )
    elif not isinstance(model, torch.export.ExportedProgram):
        raise UsageError(
            f"expected a TorchScript module, an ExportedProgram, an nn.Module or a path, got {type(model).__name__}"
        )
    elif examples is not None or dynamic_shapes is not None:
        raise _already_exported(examples)
    try:
        return read_program(model)
    except Unsupported as reason:
        raise InvalidModelError(f"cannot import the model: {reason}") from None


def _already_exported(examples: Any) -> OptionError:
    option = "dynamic_shapes" if examples is None else "example_inputs"
    return OptionError("this program is already exported, so it takes no example_inputs or dynamic_shapes", option)


def _arguments(torch: Any, module: Any, examples: Any) -> "Arguments":
    from importers.pytorch.eager.arguments import Arguments

    if examples is None:
        raise UsageError(
            "an nn.Module has no graph until it is run. Pass example_inputs=(x,), or export it yourself:\n"
            + HOW_TO_EXPORT
        )
    weights = (*module.named_parameters(), *module.named_buffers())
    if lazy := next((name for name, tensor in weights if torch.nn.parameter.is_lazy(tensor)), None):
        raise InvalidModelError(f"the weight {lazy} is lazy, and has no values yet; call the module once first")
    _warn_if_training(module)
    return Arguments(examples)


def _warn_if_training(model: Any) -> None:
    if hasattr(model, "modules") and any(getattr(module, "training", False) for module in model.modules()):
        warn_caller("the module is in training mode, and is imported as it is; call eval() first")


def _trains(node: ExportNode) -> bool:
    given = node.arguments
    return bool(given.get("train") and given.get("p")) or bool(given.get("training") and given.get("running_mean"))
