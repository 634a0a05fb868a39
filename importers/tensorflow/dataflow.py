"""TensorFlow 1's control flow: Switch and Merge become branches, and frames become loops.

Each tensor has guards: the arms and the frames that it exists in. They follow from the edges alone,
control edges included. Names only decide which Merges share one If.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from importers.tensorflow.nodes import CONTROL, Block, Branch, Loop, Node, Tensor, postorder

_ROLES = ("Switch", "Merge", "Enter", "Exit", "NextIteration")
_ROLE = {"LoopCond": "LoopCond", "_SwitchN": "Switch", **{ref + role: role for role in _ROLES for ref in ("", "Ref")}}
DATAFLOW_OPS = frozenset(_ROLE)

# (selector, the Switch's port) for an arm, and (instance, name) for a frame.
_Guard = tuple[Hashable, Hashable]
_Guards = frozenset[_Guard]
_NO_GUARDS: _Guards = frozenset()

# How `tf.cond` names its nodes, and how an If or a Case that was lowered does.
_PIVOT_NAME = re.compile(r"(.*)/(?:pred_id|switch_[tf]|pivot_\w+/_\d+)")
_MERGE_NAME = re.compile(r"(.*)/(?:Merge(?:_\d+)?|(?:output|merge|branch_executed)/_\d+)")

_UNJOINED = "its inputs are not the arms of one Switch"
_MALFORMED = "its frame is not a loop of Enter, Merge, Switch, NextIteration and Exit around one LoopCond"
_STRANDED = "it lies inside a branch or a loop; ask for a tensor after their Merge or Exit"
_REPEATED = "it has an effect, and feeds several Merges that do not belong together"


def is_back_edge(source: Node, reader: Node) -> bool:
    return _role(reader) == "Merge" and _role(source) == "NextIteration"


def nest_dataflow(flat: Block, roots: Sequence[Node]) -> Block:
    """`flat`, with what runs in an arm or a frame moved into a Branch or a Loop."""
    return _Nesting(flat.steps).top(roots, flat.results)


class _Nesting:
    def __init__(self, nodes: list[Node]) -> None:
        self._guards: dict[Node, _Guards] = {}
        # What each port of a Switch or an Enter adds to the guards of the node itself.
        self._added: dict[Node, list[_Guard]] = {}
        self._frames: dict[_Guard, list[Node]] = defaultdict(list)
        self._frame_of: dict[Node, _Guard] = {}
        self._first_switch: dict[Tensor, Node] = {}
        # For a branch's Merge: the selector, and the input that each of the Switch's ports leads to.
        self._joins: dict[Node, tuple[Tensor, dict[Hashable, Tensor]]] = {}
        self._collected: set[Node] = set()
        for node in nodes:
            self._place(node)
        # Each Merge of a branch and each Exit of a loop, with the nodes that it is built together with.
        self._pending: dict[Node, list[Node]] = {
            node: members
            for members in (*self._grouped_merges(nodes), *self._frames.values())
            for node in members
            if node in self._joins or _role(node) == "Exit"
        }

    def top(self, roots: Sequence[Node], results: list[Tensor]) -> Block:
        for tensor in results:
            if self._of(tensor):
                tensor.node.refusal = _STRANDED
        return Block(self._collect(roots, None, _NO_GUARDS, []), results)

    def _of(self, tensor: Tensor) -> _Guards:
        """A control edge leaves an Enter inside the frame, and a Switch before it chooses."""
        node, port = tensor
        guards, added = self._guards.get(node, _NO_GUARDS), self._added.get(node, ())
        port = 0 if _role(node) == "Enter" else port
        return guards | {added[port]} if 0 <= port < len(added) else guards

    def _place(self, node: Node) -> None:
        role = _role(node)
        guards = _NO_GUARDS.union(*map(self._of, node.inputs), *map(self._of, node.controls))
        if role and len(node.inputs) < (2 if role == "Switch" else 1):
            node.refusal = "it lacks an input"
        elif role == "Merge":
            guards = self._place_merge(node)
        elif role == "Switch":
            self._place_switch(node)
        elif role == "Exit":
            guards -= {self._join_frame(node, _past_identities(node.inputs[0]).node)}
        elif role:
            node.forwards = True
            if role == "Enter":
                self._added[node] = [(node.instance, node.attribute("frame_name"))]
        self._guards[node] = guards

    def _place_switch(self, switch: Node) -> None:
        data, selector = switch.inputs[:2]
        count = len(switch.schema.result_dtypes(switch.proto))
        if _role(selector.node) == "LoopCond":
            self._join_frame(switch, data.node)
        else:
            source = _past_identities(selector)
            self._added[switch] = [(source, port) for port in range(count)]
            self._first_switch.setdefault(source, switch)
        switch.forwards, switch.inputs, switch.controls = True, [data] * count, [*switch.controls, selector]

    def _place_merge(self, merge: Node) -> _Guards:
        """A Merge is live if any input is, whatever its control inputs are."""
        entering = [tensor for tensor in merge.inputs if not is_back_edge(tensor.node, merge)]
        sources = [self._of(tensor) for tensor in entering] or [_NO_GUARDS]
        common = frozenset.intersection(*sources)
        merge.refusal = _UNJOINED
        if len(merge.inputs) == len(entering) == 1:
            _forward(merge, entering[0])
        elif len(merge.inputs) == 2 and len(entering) == 1 and _role(entering[0].node) == "Enter":
            for frame in self._added.get(entering[0].node, ()):
                self._frame_of[merge] = frame
                self._frames[frame].append(merge)
        elif len(merge.inputs) == len(entering):
            for selector, _ in sources[0] - common:
                self._try_join(merge, selector, sources)
        return common

    def _try_join(self, merge: Node, selector: Hashable, sources: list[_Guards]) -> None:
        """A Merge joins a branch if each of its inputs comes from another of the selector's arms, and none is left."""
        arms = {port: x for x, own in zip(merge.inputs, sources, strict=True) for key, port in own if key == selector}
        if isinstance(selector, Tensor) and len(arms) == len(sources) == len(self._first_switch[selector].inputs):
            self._joins[merge] = selector, arms

    def _join_frame(self, node: Node, earlier: Node) -> _Guard | None:
        if earlier not in self._frame_of:
            node.refusal = _MALFORMED
            return None
        frame = self._frame_of[node] = self._frame_of[earlier]
        self._frames[frame].append(node)
        return frame

    def _grouped_merges(self, nodes: list[Node]) -> Iterable[list[Node]]:
        """The Merges of one `tf.cond` share an If. Any others might depend on each other, so each gets its own."""
        conds = {pivot[1] for node in nodes if (pivot := _PIVOT_NAME.fullmatch(node.name))}
        groups: dict[Hashable, list[Node]] = defaultdict(list)
        for merge, (selector, _) in self._joins.items():
            named = _MERGE_NAME.fullmatch(merge.name)
            groups[(selector, merge.instance, named[1]) if named and named[1] in conds else merge].append(merge)
        # The first names the If, so it should be one that gives a value.
        return (sorted(group, key=lambda merge: "/branch_executed/" in merge.name) for group in groups.values())

    def _collect(
        self, roots: Iterable[Node], guard: _Guard | None, active: _Guards, outside: list[Tensor]
    ) -> list[Node]:
        """The nodes above `roots` that have `guard`. The others that they read go into `outside`."""

        def inside(nodes: Iterable[Node]) -> list[Node]:
            kept = []
            for node in nodes:
                if node in self._guards and (guard is None or guard in self._guards[node]):
                    kept.append(node)
                elif node in self._guards:
                    outside.append(Tensor(node, CONTROL))
            return kept

        def earlier(node: Node) -> list[Node]:
            if node in self._pending:
                self._build(node, active)
            if not self._guards[node] <= active:
                node.refusal = node.refusal or _STRANDED
            elif node in self._collected and (node.writes_variable or "Random" in node.op_type):
                node.refusal = _REPEATED
            self._collected.add(node)
            edges = (*node.controls, *node.inputs)
            return inside(tensor.node for tensor in edges if not is_back_edge(tensor.node, node))

        return list(postorder(inside(roots), earlier, set()))

    def _block(
        self, results: list[Tensor], effects: list[Tensor], guard: _Guard, active: _Guards, owner: Node
    ) -> Block:
        roots = [tensor.node for tensor in (*effects, *results)]
        return Block(self._collect(roots, guard, active | {guard}, owner.controls), results)

    def _build(self, node: Node, active: _Guards) -> None:
        members = self._pending[node]
        for member in members:
            self._pending.pop(member, None)
        if node in self._joins:
            self._build_branch(members, active)
        else:
            self._build_loop(self._frame_of[node], members, active)

    def _build_branch(self, merges: list[Node], active: _Guards) -> None:
        selector, first_arms = self._joins[merges[0]]
        branch: Branch = merges[0].twin(Branch)
        branch.inputs, branch.by_index = [selector], self._first_switch[selector].op_type == "_SwitchN"
        awaited = [(tensor, dict(self._of(tensor)).get(selector)) for merge in merges for tensor in merge.controls]
        branch.controls = [tensor for tensor, arm in awaited if arm is None]
        for port in range(len(first_arms)) if branch.by_index else (1, 0):
            results = [self._joins[merge][1][port] for merge in merges]
            effects = [tensor for tensor, arm in awaited if arm == port]
            branch.arms.append(self._block(results, effects, (selector, port), active, branch))
        self._guards[branch] = _NO_GUARDS.union(*(self._guards[merge] for merge in merges))
        for port, merge in enumerate(merges):
            merge.controls = []
            _forward(merge, Tensor(branch, port))

    def _build_loop(self, frame: _Guard, members: list[Node], active: _Guards) -> None:
        merges, switches, exits = (_with_role(members, role) for role in ("Merge", "Switch", "Exit"))
        tests = {switch.controls[-1].node for switch in switches}
        ports = _loop_ports(merges, switches, exits)
        if len(tests) != 1 or len(ports) != len(exits):
            for node in members:
                node.refusal = _MALFORMED
            return
        test = tests.pop()
        loop: Loop = test.twin(Loop)
        steps = []
        for port, merge in enumerate(merges):
            first, step = sorted(merge.inputs, key=lambda tensor: _role(tensor.node) == "NextIteration")
            loop.inputs.append(first)
            steps.append(step)
            _forward(merge, Tensor(loop.current, port))
        loop.finish(*(self._block(results, [], frame, active, loop) for results in ([Tensor(test, 0)], steps)))
        self._guards[loop] = _NO_GUARDS.union(*(self._guards[exit_] for exit_ in exits))
        for exit_, port in ports.items():
            _forward(exit_, Tensor(loop, port))


def _loop_ports(merges: list[Node], switches: list[Node], exits: list[Node]) -> dict[Node, int]:
    """The loop variable that each Exit gives, if it reads the false side of that variable's Switch."""
    of_merge = {merge: port for port, merge in enumerate(merges)}
    leaving = {Tensor(switch, 0): of_merge.get(switch.inputs[0].node) for switch in switches}
    return {exit_: port for exit_ in exits if (port := leaving.get(_past_identities(exit_.inputs[0]))) is not None}


def _with_role(nodes: list[Node], role: str) -> list[Node]:
    return [node for node in nodes if _role(node) == role]


def _role(node: Node) -> str | None:
    return _ROLE.get(node.op_type)


def _forward(node: Node, source: Tensor) -> None:
    node.forwards, node.inputs, node.refusal = True, [source], ""


def _past_identities(tensor: Tensor) -> Tensor:
    while tensor.node.op_type == "Identity" and tensor.node.inputs:
        tensor = tensor.node.inputs[0]
    return tensor
