"""TensorFlow 1's control flow: Switch and Merge become branches, and frames become loops.

Each tensor has guards: the arms and the frames that it exists in. They follow from the edges alone,
control edges included, so nothing here depends on how the nodes are named.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from importers.tensorflow.nodes import CONTROL, Block, Branch, Loop, Node, Tensor, postorder

_ROLES = ("Switch", "Merge", "Enter", "Exit", "NextIteration")
_ROLE = {"LoopCond": "LoopCond", **{prefix + role: role for role in _ROLES for prefix in ("", "Ref")}}
DATAFLOW_OPS = frozenset(_ROLE)

# (predicate, its value) for an arm, and (instance, name) for a frame.
_Guard = tuple[Hashable, Hashable]
_Guards = frozenset[_Guard]

_UNJOINED = "its inputs are not the two arms of one Switch predicate"
_MALFORMED = "its frame is not a loop of Enter, Merge, Switch, NextIteration and Exit around one LoopCond"
_STRANDED = "it lies inside a branch or a loop; ask for a tensor after their Merge or Exit"


def is_back_edge(source: Node, reader: Node) -> bool:
    return _role(reader) == "Merge" and _role(source) == "NextIteration"


def nest_dataflow(flat: Block, roots: Sequence[Node]) -> Block:
    """`flat`, with what runs in an arm or a frame moved into a Branch or a Loop."""
    return _Nesting(flat.steps).top(roots, flat.results)


def _role(node: Node) -> str | None:
    return _ROLE.get(node.op_type)


class _Nesting:
    def __init__(self, nodes: list[Node]) -> None:
        self._guards: dict[Node, _Guards] = {}
        # What a Switch's two ports or an Enter's one add to the guards of the node itself.
        self._added: dict[Node, list[_Guard]] = {}
        self._frames: dict[_Guard, list[Node]] = defaultdict(list)
        self._frame_of: dict[Node, _Guard] = {}
        self._conds: dict[Hashable, list[Node]] = defaultdict(list)
        self._arms_of: dict[Node, tuple[Tensor, int]] = {}
        self._scopes: set[str] = set()
        for node in nodes:
            self._place(node)
        # Each Merge of a branch and each Exit of a loop, with the nodes that it is built together with.
        self._pending: dict[Node, list[Node]] = {
            node: members
            for members in (*self._grouped_conds(), *self._frames.values())
            for node in members
            if node in self._arms_of or _role(node) == "Exit"
        }

    def top(self, roots: Sequence[Node], results: list[Tensor]) -> Block:
        for tensor in results:
            if self._of(tensor):
                tensor.node.refusal = _STRANDED
        return Block(self._collect(roots, None, frozenset(), []), results)

    def _of(self, tensor: Tensor) -> _Guards:
        node, port = tensor
        guards = self._guards.get(node, frozenset())
        added = self._added.get(node, ())
        if len(added) == 1 or 0 <= port < len(added):
            return guards | {added[max(port, 0) % len(added)]}
        return guards

    def _place(self, node: Node) -> None:
        role = _role(node)
        sources = [self._of(tensor) for tensor in node.inputs if not is_back_edge(tensor.node, node)]
        if role == "Merge" and sources:
            self._place_merge(node, sources)
            sources = [frozenset.intersection(*sources)]
        guards = frozenset[_Guard]().union(*sources, *map(self._of, node.controls))
        if role and len(node.inputs) < (2 if role == "Switch" else 1):
            node.refusal = "it lacks an input"
        elif role == "Enter":
            node.forwards = True
            self._added[node] = [(node.instance, node.attribute("frame_name"))]
        elif role == "Switch":
            data, predicate = node.inputs[:2]
            if _role(predicate.node) == "LoopCond":
                self._join_frame(node, data.node)
            else:
                self._added[node] = [(_past_identities(predicate), False), (_past_identities(predicate), True)]
            node.forwards, node.inputs, node.controls = True, [data, data], [*node.controls, predicate]
        elif role == "Exit":
            guards -= {self._join_frame(node, _past_identities(node.inputs[0]).node)}
        elif role in ("LoopCond", "NextIteration"):
            node.forwards = True
        if node.name.endswith(("/pred_id", "/switch_t", "/switch_f")):
            self._scopes.add(node.name.rpartition("/")[0])
        self._guards[node] = guards

    def _place_merge(self, merge: Node, sources: list[_Guards]) -> None:
        if len(merge.inputs) == 1:
            merge.forwards = True
            return
        merge.refusal = _UNJOINED
        if len(merge.inputs) != 2:
            return
        if len(sources) == 1:
            first = next(tensor.node for tensor in merge.inputs if not is_back_edge(tensor.node, merge))
            if _role(first) == "Enter" and first in self._added:
                self._frame_of[merge] = self._added[first][0]
                self._frames[self._frame_of[merge]].append(merge)
            return
        apart = [
            (key, value) for key, value in sources[0] if isinstance(key, Tensor) and (key, not value) in sources[1]
        ]
        if len(apart) == 1:
            predicate, value = apart[0]
            self._arms_of[merge] = predicate, 0 if value else 1
            self._conds[predicate, merge.instance, merge.name.rpartition("/")[0]].append(merge)

    def _join_frame(self, node: Node, earlier: Node) -> _Guard | None:
        if earlier not in self._frame_of:
            node.refusal = _MALFORMED
            return None
        frame = self._frame_of[node] = self._frame_of[earlier]
        self._frames[frame].append(node)
        return frame

    def _grouped_conds(self) -> Iterable[list[Node]]:
        """The Merges of one `tf.cond` share an If. Any others might depend on each other, so each gets its own."""
        for merges in self._conds.values():
            together = merges[0].name.rpartition("/")[0] in self._scopes
            yield from [merges] if together else ([merge] for merge in merges)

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
            edges = (*node.controls, *node.inputs)
            return inside(tensor.node for tensor in edges if not is_back_edge(tensor.node, node))

        return list(postorder(inside(roots), earlier, set()))

    def _block(self, results: list[Tensor], guard: _Guard, active: _Guards, control: Node) -> Block:
        roots = [tensor.node for tensor in results]
        return Block(self._collect(roots, guard, active | {guard}, control.controls), results)

    def _build(self, node: Node, active: _Guards) -> None:
        members = self._pending[node]
        for member in members:
            self._pending.pop(member, None)
        if node in self._arms_of:
            self._build_branch(members, active)
        else:
            self._build_loop(self._frame_of[node], members, active)

    def _build_branch(self, merges: list[Node], active: _Guards) -> None:
        branch: Branch = merges[0].twin(Branch)
        predicate = self._arms_of[merges[0]][0]
        branch.inputs = [predicate]
        for value in (True, False):
            results = [merge.inputs[self._arms_of[merge][1] ^ (not value)] for merge in merges]
            branch.arms.append(self._block(results, (predicate, value), active, branch))
        self._guards[branch] = frozenset[_Guard]().union(*(self._guards[merge] for merge in merges))
        for port, merge in enumerate(merges):
            _forward(merge, Tensor(branch, port))

    def _build_loop(self, frame: _Guard, members: list[Node], active: _Guards) -> None:
        merges, switches, exits = ([n for n in members if _role(n) == role] for role in ("Merge", "Switch", "Exit"))
        tests = {switch.controls[-1].node for switch in switches}
        ports = {merge: port for port, merge in enumerate(merges)}
        ports |= {switch: ports[switch.inputs[0].node] for switch in switches if switch.inputs[0].node in ports}
        leaving = [_past_identities(exit_.inputs[0]) for exit_ in exits]
        if len(tests) != 1 or not all(node in ports and _role(node) == "Switch" and not port for node, port in leaving):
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
        loop.finish(self._block([Tensor(test, 0)], frame, active, loop), self._block(steps, frame, active, loop))
        self._guards[loop] = frozenset[_Guard]().union(*(self._guards[exit_] for exit_ in exits))
        for exit_, (switch, _) in zip(exits, leaving, strict=True):
            _forward(exit_, Tensor(loop, ports[switch]))


def _forward(node: Node, source: Tensor) -> None:
    node.forwards, node.inputs, node.refusal = True, [source], ""


def _past_identities(tensor: Tensor) -> Tensor:
    while tensor.node.op_type == "Identity" and tensor.node.inputs:
        tensor = tensor.node.inputs[0]
    return tensor
