"""Running a PyTorch model in torch, with the results of its nodes exposed."""

import copy
import importlib.util
import math
import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from importers.common.options import ImportOptions
from importers.pytorch.dtypes import to_array, to_tensor
from importers.pytorch.export.graph import ExportNode, Graph, Program, Ref, UserInput, Weight
from importers.pytorch.files import open_model
from importers.pytorch.importer import read_exported
from importers.pytorch.memory.placement import Placement, SharedMemory, overlapping_groups
from span.boundary.format import Source
from span.boundary.recording import Recording, Session
from span.errors import UsageError
from span.ir.dtypes import dtype_name
from span.ir.values import Value
from span.support.extras import require

_PURPOSE = "Comparing a PyTorch model with its framework"
# The modules that register the operators of other libraries for which there are converters.
_LIBRARIES = {
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "torchao": "torchao.quantization",
    "torchvision": "torchvision",
    "transformers": "transformers.integrations.moe",
}
_ON_NUMBERS: dict[str, Any] = {
    "min": min,
    "max": max,
    "int": int,
    "float": float,
    "round": round,
    "ite": lambda c, a, b: a if c else b,
}


def start(source: Source) -> Session:
    """The outputs of an `nn.Module` are those of its real call, however its graph was made."""
    torch = require("torch", _PURPOSE)
    from importers.pytorch.live import live_module

    is_module = isinstance(source.model, torch.nn.Module) and not isinstance(source.model, torch.jit.ScriptModule)
    live = live_module(source) if is_module else None
    if live is None:
        return _start_graph(torch, source)
    if source.options.get("capture") == "eager":
        return live.start(carries=bool(source.mod.state), observes=True)
    real, graph = live.start(carries=bool(source.mod.state)), _start_graph(torch, source)

    def run(inputs: Mapping[str, Value]) -> Recording:
        # Both draw the same random numbers.
        with torch.random.fork_rng(devices=[]):
            outputs = real(inputs).outputs
        recording = graph(inputs)
        recording.outputs = outputs
        return recording

    return run


def _start_graph(torch: Any, source: Source) -> Session:
    options = source.options
    model = open_model(source.path, ImportOptions(trust=options.get("trust", False))) if source.path else source.model
    names = [name for name, _ in options.get("input_infos") or ()]
    runner: _ScriptRunner | _ProgramRunner
    with warnings.catch_warnings(action="ignore"):
        if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
            runner = _ScriptRunner(torch, model, names)
        elif isinstance(model, Program):
            runner = _ProgramRunner(torch, model, names)
        else:
            program = read_exported(torch, model, options.get("example_inputs"), options.get("dynamic_shapes"))
            runner = _ProgramRunner(torch, program, names)

    def run(inputs: Mapping[str, Value]) -> Recording:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            results, tensors = runner.run({**options.get("constants", {}), **inputs})
        outputs = dict(zip(source.mod.outputs, results, strict=False))
        return Recording(f"torch {torch.__version__}", outputs, tensors, key=runner.key)

    return run


class _ScriptRunner:
    # Its nodes have no names of their own, so they are told by their operator and their values.
    key = operator.attrgetter("op_type")

    def __init__(self, torch: Any, model: Any, names: Sequence[str]) -> None:
        self._torch = torch
        is_module = isinstance(model, torch.jit.ScriptModule)
        # A run may change the module's buffers.
        self._owner = [copy.deepcopy(model).cpu()] if is_module else []
        forward = self._owner[0].forward if is_module else model
        graph = forward.inlined_graph
        parameters = forward.schema.arguments[len(self._owner) :]
        renamed = [*names, *(parameter.name for parameter in parameters[len(names) :])]
        self._parameters = dict(zip(renamed, parameters, strict=True))
        self._kinds = _record_results(torch, graph)
        self._function = torch._C._create_function_from_graph("forward", graph)

    def run(self, given: Mapping[str, Any]) -> tuple[list[Value], list[tuple[str, Value]]]:
        torch = self._torch
        arguments = [
            _script_argument(torch, name, p.type, given, p.default_value) for name, p in self._parameters.items()
        ]
        with torch.jit.optimized_execution(False):
            result, tensors, numbers = self._function(*self._owner, *arguments)
        exposed = [(self._kinds[number], tensor) for number, tensor in zip(numbers, tensors, strict=True)]
        plain = [(kind, to_array(x, copy=False)) for kind, x in exposed if not x.is_quantized and not x.is_nested]
        return _leaves(torch, result), plain


def _script_argument(torch: Any, name: str, type_: Any, given: Mapping[str, Any], default: Any = None) -> Any:
    """The inputs inside a container are named `name_0` or `name_key`."""
    kind = type_.kind()
    keys = list(dict.fromkeys(key[len(name) + 1 :] for key in given if key.startswith(f"{name}_")))
    if kind == "OptionalType":
        return _script_argument(torch, name, type_.getElementType(), given, default)
    if name in given:
        return to_tensor(given[name]) if kind == "TensorType" else np.asarray(given[name]).item()
    if kind == "TupleType" and keys:
        return tuple(_script_argument(torch, f"{name}_{at}", field, given) for at, field in enumerate(type_.elements()))
    if kind in ("ListType", "DictType") and keys:
        keys = keys if kind == "DictType" else sorted({key.partition("_")[0] for key in keys}, key=int)
        items = {key: _script_argument(torch, f"{name}_{key}", type_.containedTypes()[-1], given) for key in keys}
        return items if kind == "DictType" else list(items.values())
    return default


def _record_results(torch: Any, graph: Any) -> list[str]:
    """Make the graph also return a copy of each operator's tensors, each with its index in the list returned here."""
    blocks, nodes = [graph], []
    for block in blocks:
        for node in block.nodes():
            blocks += node.blocks()
            nodes += [] if node.kind().startswith("prim::") else [node]
    tensor_list = torch._C.ListType.ofTensors()
    tensors, numbers = (
        graph.prependNode(graph.create("prim::ListConstruct", [])).output().setType(type_)
        for type_ in (tensor_list, torch._C.ListType.ofInts())
    )
    record = torch.jit.CompilationUnit(_RECORDERS)
    kinds: list[str] = []
    for node in nodes:
        graph.setInsertPoint(graph.create("prim::Uninitialized", []).insertAfter(node))
        marker = graph.insertPoint()
        for result in node.outputs():
            several = result.type().isSubtypeOf(tensor_list)
            if several or result.type().kind() == "TensorType":
                recorder = record.several if several else record.one
                graph.insertGraph(recorder.graph, [tensors, numbers, result, graph.insertConstant(len(kinds))])
        graph.setInsertPoint(graph.return_node())
        marker.destroy()
        kinds.append(node.kind())
    graph.registerOutput(tensors)
    graph.registerOutput(numbers)
    graph.makeMultiOutputIntoTuple()
    return kinds


_RECORDERS = """
def one(tensors: List[Tensor], numbers: List[int], result: Tensor, number: int):
    tensors.append(result.clone())
    numbers.append(number)

def several(tensors: List[Tensor], numbers: List[int], results: List[Tensor], number: int):
    for result in results:
        tensors.append(result.clone())
        numbers.append(number)
"""


class _ProgramRunner:
    """Calls torch's operator for each node. `torch.export.load` would unpickle parts of the file, so it is not used."""

    key = operator.attrgetter("node")

    def __init__(self, torch: Any, program: Program, names: Sequence[str]) -> None:
        self._torch = torch
        self._program = program
        self._names = names
        weights = [item for item in program.inputs if isinstance(item, Weight)]
        self._weights = _weight_tensors(torch, weights)
        self.tensors: list[tuple[str, Value]] = []

    def run(self, given: Mapping[str, Any]) -> tuple[list[Value], list[tuple[str, Value]]]:
        program, renamed = self._program, iter(self._names)

        def value(item: Any) -> Any:
            if isinstance(item, UserInput):
                array = np.asarray(given[next(renamed, item.name)], item.dtype)
                return array.item() if item.is_number else to_tensor(array)
            return self._weights[item.name] if isinstance(item, Weight) else item

        self.tensors = []
        results = self._graph(program.graph, list(map(value, program.inputs)))
        outputs = _leaves(self._torch, [result for at, result in enumerate(results) if at not in program.mutates])
        updates = [(name, results[at].clone()) for at, name in program.mutates.items() if name]
        for name, update in updates:
            self._weights[name].copy_(update)
        return outputs, self.tensors

    def _graph(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        values = dict(zip(graph.inputs, inputs, strict=True))

        def resolved(argument: Any) -> Any:
            if isinstance(argument, np.ndarray):
                return to_tensor(argument)
            if isinstance(argument, np.dtype):
                return getattr(self._torch, dtype_name(argument))
            if isinstance(argument, list):
                return list(map(resolved, argument))
            return values[argument.name] if isinstance(argument, Ref) else argument

        def bind(node: ExportNode, names: Any, result: Any) -> None:
            if isinstance(names, list):
                for name, item in zip(names, result, strict=False):
                    bind(node, name, item)
            elif names is not None:
                values[names] = result
                if isinstance(result, self._torch.Tensor):
                    # A later node may write into it.
                    self.tensors.append((node.name, to_array(result, copy=True)))

        for node in graph.nodes:
            bind(node, node.results, self._node(node, {name: resolved(x) for name, x in node.arguments.items()}))
        return list(map(resolved, graph.outputs))

    def _node(self, node: ExportNode, arguments: dict[str, Any]) -> Any:
        namespace, _, name = node.op_type.partition("::")
        if namespace == "python":
            function = _ON_NUMBERS.get(name) or getattr(operator, f"__{name}__", None) or getattr(math, name)
            return function(*arguments.values())
        if namespace == "higher_order":
            return self._higher_order(name, *arguments.values())
        function = _operator(node)
        arguments.pop("layout", None)
        if "device" in arguments:
            arguments["device"] = self._torch.device("cpu")
        if arguments.get("memory_format"):
            arguments["memory_format"] = getattr(self._torch, arguments["memory_format"])
        return function(**arguments)

    def _higher_order(self, name: str, *arguments: Any) -> list[Any]:
        call: list[Any] = [name, *arguments]
        match call:
            case "cond", condition, then, otherwise, operands:
                return self._graph(then if condition else otherwise, operands)
            case "while_loop", test, body, carried, fixed:
                while self._graph(test, [*carried, *fixed])[0]:
                    carried = self._graph(body, [*carried, *fixed])
                return list(carried)
            case "map_impl", body, xs, fixed:
                return self._higher_order("scan", body, [], xs, fixed)
            case "scan", body, carried, xs, fixed:
                rows = []
                for row in zip(*xs, strict=True):
                    results = self._graph(body, [*carried, *row, *fixed])
                    carried = results[: len(carried)]
                    rows.append(results[len(carried) :])
                return [*carried, *map(self._torch.stack, zip(*rows, strict=True))]
        # The rest only set a mode around their body, whose operands follow it.
        at = next(at for at, argument in enumerate(arguments) if isinstance(argument, Graph))
        return self._graph(arguments[at], arguments[at + 1 :])


def _operator(node: ExportNode) -> Any:
    library = _LIBRARIES.get(node.op_type.partition("::")[0])
    if library and node.operator() is None and importlib.util.find_spec(library.partition(".")[0]):
        importlib.import_module(library)
    if (function := node.operator()) is None:
        advice = f"install {library.partition('.')[0]}" if library else "import the library that registers it"
        raise UsageError(f"torch does not know the operator {node.op_type}; {advice}")
    return function


def _weight_tensors(torch: Any, weights: Sequence[Weight]) -> dict[str, Any]:
    """The weights by name, laid out as in the model, and in one memory wherever they overlap there."""
    tensors = {weight.name: to_tensor(weight.read()) for weight in weights if weight.placement is None}
    placed = {weight.placement: weight for weight in weights if weight.placement}
    views: dict[Placement, Any] = {}
    for group in overlapping_groups(placed):
        for dtype in {placement.dtype for placement in group}:
            alike = {at: (placed[at].name, placed[at].read()) for at in group if at.dtype == dtype}
            memory = SharedMemory.under(alike)
            whole = to_tensor(memory.initial)
            views.update({at: whole.as_strided(at.shape, at.strides, memory.offset_of(at)) for at in alike})
    return tensors | {weight.name: views[weight.placement] for weight in weights if weight.placement}


def _leaves(torch: Any, result: Any) -> list[Value]:
    if isinstance(result, dict | list | tuple):
        items = result.values() if isinstance(result, dict) else result
        return [leaf for item in items for leaf in _leaves(torch, item)]
    if isinstance(result, torch.Tensor):
        return [to_array(result, copy=True)]
    return [] if result is None else [np.asarray(result)]
