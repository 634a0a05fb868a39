"""Linking a GraphDef's nodes, from the outputs backwards. What they do not reach is never looked at."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from importers.tensorflow.dataflow import DATAFLOW_OPS, is_back_edge, nest_dataflow
from importers.tensorflow.model import Model, Proto
from importers.tensorflow.nodes import CONTROL, Block, Branch, Instance, Loop, Node, Tensor, postorder
from importers.tensorflow.schemas import Schemas
from span.errors import InvalidModelError

_DEEPEST_CALL = 64
_MOST_NODES = 5_000_000

_CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
_FORWARDING = frozenset({"IdentityN", "Print"})
_KIND_OF_OP: dict[str, type[Node]] = {
    **dict.fromkeys(("If", "StatelessIf", "Case", "StatelessCase"), Branch),
    **dict.fromkeys(("While", "StatelessWhile"), Loop),
}
STRUCTURAL_OPS = frozenset({*_CALLS, *_KIND_OF_OP, *DATAFLOW_OPS, *_FORWARDING})


class Graph:
    """A model's nodes. Ops in `overridden` have a custom converter, so they are plain nodes whatever their type."""

    def __init__(self, model: Model, overridden: Collection[str] = ()) -> None:
        self.model = model
        self.schemas = Schemas(model)
        self.main = Instance(model, "", _by_name(model.graph.node))
        # Tensors that are fed, and the input nodes that stand for them.
        self.cuts: dict[Tensor, Tensor] = {}
        self._overridden = overridden
        self._functions = {function.signature.name: function for function in model.graph.library.function}
        self._function_nodes: dict[str, dict[str, Proto]] = {}
        self._inlined_sizes: dict[str, int] = {}
        self._size = 0
        self._ordered: set[Node] = set()

    def find(self, name: str) -> Tensor | None:
        """The main graph's tensor of this name, with or without its port."""
        node, port = split_name(name)
        return Tensor(self.node(self.main, node), port) if node in self.main.protos else None

    def node(self, instance: Instance, name: str) -> Node:
        node = instance.nodes.get(name)
        if node is None:
            proto = instance.protos[name]
            op_type = proto.op
            kind = Node if op_type in self._overridden else _KIND_OF_OP.get(op_type, Node)
            node = instance.nodes[name] = kind(
                name, op_type, proto=proto, schema=self.schemas[op_type], instance=instance
            )
        return node

    def reach(self, roots: Iterable[Node]) -> Iterator[Node]:
        """The nodes above `roots`, those of inlined calls included, but not those of branches and loops."""
        return postorder(roots, lambda node: self._earlier(node, []), set())

    def block(self, results: Sequence[Tensor], effects: Sequence[Tensor] = ()) -> Block:
        """All that runs for these results, and is not in an enclosing block."""
        results = [self.cuts.get(tensor, tensor) for tensor in results]
        roots = [tensor.node for tensor in (*effects, *results)]
        steps, back_edges = [], list(roots)
        for node in postorder(back_edges, lambda node: self._earlier(node, back_edges), self._ordered):
            steps.append(node)
            if isinstance(node, Branch):
                node.by_index = node.op_type.endswith("Case")
                arguments = [tensor for tensor in node.controls if tensor.port != CONTROL]
                node.arms = [self._body(node, name, arguments) for name in _functions_of(node.proto)]
            elif isinstance(node, Loop):
                current = [Tensor(node.current, port) for port in range(len(node.inputs))]
                self._ordered.add(node.current)
                node.finish(*(self._body(node, name, current) for name in _functions_of(node.proto)))
        block = Block(steps, results)
        return nest_dataflow(block, roots) if any(node.op_type in DATAFLOW_OPS for node in steps) else block

    def _earlier(self, node: Node, back_edges: list[Node]) -> list[Node]:
        """Controls come first, so that a call's body runs after what the call waits for."""
        if not node.linked:
            self._link(node)
        if self.cuts:
            node.inputs = [self.cuts.get(tensor, tensor) for tensor in node.inputs]
            node.controls = [self.cuts.get(tensor, tensor) for tensor in node.controls]
        earlier = [tensor.node for tensor in (*node.controls, *node.inputs)]
        if node.op_type in DATAFLOW_OPS:
            back_edges += [source for source in earlier if is_back_edge(source, node)]
            return [source for source in earlier if not is_back_edge(source, node)]
        return earlier

    def _link(self, node: Node) -> None:
        node.linked = True
        instance = node.instance
        node.controls = list(instance.entry)
        # TensorFlow lists control inputs in a set's order; sorting them makes two imports of one model the same.
        for reference in sorted(node.proto.input, key=lambda name: name if name[:1] == "^" else ""):
            if reference[:1] != "^":
                node.inputs.append(self._resolve(instance, reference, node.name))
            elif reference[1:] not in instance.arguments:
                node.controls.append(Tensor(self._resolve(instance, reference[1:], node.name).node, CONTROL))
        if node.op_type in self._overridden:
            return
        if node.op_type in _CALLS:
            self._inline(node, *_functions_of(node.proto))
        elif node.op_type in self._functions:
            self._inline(node, node.op_type)
        elif node.op_type in _FORWARDING:
            node.forwards = True
        elif isinstance(node, Branch):
            # A branch needs only the arguments that its arms read.
            node.controls += node.inputs[1:]
            del node.inputs[1:]

    def _resolve(self, instance: Instance, reference: str, reader: str) -> Tensor:
        """A graph writes `node:port`. A function writes an argument's name, or `node:output:index`."""
        if reference in instance.protos and reference not in instance.arguments:
            return Tensor(self.node(instance, reference), 0)
        name, port = split_name(reference)
        if name in instance.arguments:
            return instance.arguments[name]
        name, _, output = name.partition(":") if instance.function else (name, "", "")
        if name in instance.protos:
            node = self.node(instance, name)
            first = node.schema.first_port(node.proto, output) if output else 0
            if first is not None:
                return Tensor(node, first + port)
        raise InvalidModelError(f"{self.model.title} is damaged: {reader!r} reads {reference!r}, which no node gives")

    def _inline(self, call: Node, function: str) -> None:
        """The call stays, as a node that forwards the function's results."""
        entry = call.twin(Node)
        entry.forwards, entry.controls = True, [*call.controls, *call.inputs]
        waits = [Tensor(entry, CONTROL)]
        call.inputs, effects = self._instantiate(call, function, call.inputs, waits)
        call.forwards, call.controls = True, [*waits, *effects]

    def _body(self, node: Node, function: str, arguments: Sequence[Tensor]) -> Block:
        return self.block(*self._instantiate(node, function, arguments, []))

    def _instantiate(
        self, caller: Node, name: str, arguments: Sequence[Tensor], entry: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The results and the effects of a fresh use of a function."""
        size = self._inlined_size(name, (), caller.name)
        self._size += size if caller.instance is self.main else 0
        if self._size > _MOST_NODES:
            raise InvalidModelError(
                f"{self.model.title} has more than {_MOST_NODES:,} nodes once its calls are inlined"
            )
        function = self._functions[name]
        names = [arg.name for arg in function.signature.input_arg]
        if len(names) != len(arguments):
            raise InvalidModelError(
                f"{caller.name!r} passes {len(arguments)} values to {name!r}, which takes {len(names)}"
            )
        instance = Instance(self.model, name, self._function_nodes[name], caller)
        instance.arguments, instance.entry = dict(zip(names, arguments, strict=True)), entry
        results = [
            self._resolve(instance, function.ret.get(arg.name, ""), name) for arg in function.signature.output_arg
        ]
        effects = [self._resolve(instance, target, name).node for target in sorted(function.control_ret.values())]
        return results, [Tensor(effect, CONTROL) for effect in effects]

    def _inlined_size(self, name: str, callers: tuple[str, ...], user: str) -> int:
        """Counted ahead, so that recursion and runaway inlining are refused at once."""
        if name not in self._inlined_sizes:
            if name not in self._functions:
                raise InvalidModelError(
                    f"{self.model.title} is damaged: {user!r} calls {name!r}, which it does not hold"
                )
            if name in callers or len(callers) > _DEEPEST_CALL:
                raise InvalidModelError(f"function {name!r} calls itself, or calls nest more than {_DEEPEST_CALL} deep")
            protos = self._function_nodes[name] = _by_name(self._functions[name].node_def)
            self._inlined_sizes[name] = len(protos) + sum(
                self._inlined_size(callee, (*callers, name), proto.name)
                for proto in protos.values()
                for callee in ([proto.op] if proto.op in self._functions else _functions_of(proto))
            )
        return self._inlined_sizes[name]


def mark_wanted(block: Block) -> None:
    """Note on each node the ports that the results need. A write to a variable is always needed."""
    pending = [*block.results, *_effects(block)]
    while pending:
        node, port = pending.pop()
        if port not in node.wanted:
            node.wanted.add(port)
            if len(node.wanted) == 1 or node.forwards or type(node) is not Node:
                pending += node.sources(port)


def split_name(name: str) -> tuple[str, int]:
    """A tensor's node and port."""
    node, colon, port = name.rpartition(":")
    return (node, int(port)) if colon and port.isdecimal() and len(port) < 10 else (name, 0)


def _effects(block: Block) -> list[Tensor]:
    effects = []
    for node in block.steps:
        inner = [effect for nested in node.blocks for effect in _effects(nested)]
        if inner or node.writes_variable:
            effects += [*inner, Tensor(node, CONTROL)]
    return effects


def _functions_of(proto: Proto) -> list[str]:
    op_type = proto.op
    if op_type in _CALLS:
        return [_attribute(proto, "f").func.name]
    if op_type not in _KIND_OF_OP:
        return []
    if op_type.endswith("Case"):
        return [function.name for function in _attribute(proto, "branches").list.func] or [""]
    names = ("then_branch", "else_branch") if op_type.endswith("If") else ("cond", "body")
    return [_attribute(proto, name).func.name for name in names]


def _attribute(proto: Proto, name: str) -> Proto:
    if name not in proto.attr:
        raise InvalidModelError(f"node {proto.name!r} is damaged: it has no attribute {name!r}")
    return proto.attr[name]


def _by_name(protos: Sequence[Proto]) -> dict[str, Proto]:
    by_name = {proto.name: proto for proto in protos}
    if len(by_name) != len(protos):
        repeated = next(proto.name for proto in protos if by_name.pop(proto.name, None) is None)
        raise InvalidModelError(f"the graph is damaged: it has two nodes named {repeated!r}")
    return by_name
