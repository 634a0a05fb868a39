"""What each input and output of a language model's graph is for, and the values of the inputs that describe a call."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from span.boundary.decoding import Chunk
from span.data.roles import Role, is_of_encoder, role_of, words_of
from span.errors import InputError
from span.ir.dims import Dim
from span.ir.dtypes import Array, convert, is_float, is_integer
from span.ir.expr import Call, Constant, Control, Expr
from span.ir.types import TensorType
from span.module import Module
from span.support.quoting import printable

_NAMES_TOKENS = frozenset({"ids", "id", "tokens", "token", "idx"})
_CLAMPS = ("maximum", "minimum", "clip")
# What only a mask is put through, and never a position.
_READS_MASK = frozenset({"reduce_sum", "cumsum", "subtract", "equal", "not_equal", "logical_and", "logical_not"})


class Ports:
    """`tokens` and `logits` are None if the graph has no such thing, and it is then no language model.

    `content` is the input that an encoder in the same graph reads, and `encoded` the one that takes another graph's
    encoding. `caches` are the inputs that an earlier call fills, and `roles` has those that describe the call.
    """

    def __init__(self, mod: Module) -> None:
        self.mod = mod
        self.types = {name: type_ for name, type_ in mod.inputs.items() if isinstance(type_, TensorType)}
        self._plain = [name for name, type_ in self.types.items() if role_of(name, type_) is Role.DATA]
        self._matrices = [name for name in self._plain if _is_integer_matrix(self.types[name])]
        self.tokens = max(self._matrices, key=self._likeness_to_tokens, default=None)
        self.logits = self._logits()
        self.encoded = next(filter(self._is_encoding, self.types), None)
        self.content = self._content()
        rest = [name for name in self.types if name not in (self.tokens, self.encoded, self.content)]
        self.caches = list(filter(self._is_cache, rest))
        self.roles = self._roles([name for name in rest if name not in self.caches])
        masks = [name for name, role in self.roles.items() if role is Role.MASK]
        self.encoder_masks = list(filter(partial(self._masks_encoder, masks=masks), masks))
        self.masks = [name for name in masks if name not in self.encoder_masks]

    @property
    def batch(self) -> Dim:
        return self.types[self.tokens or ""].shape[0]

    @property
    def length(self) -> Dim:
        return self.types[self.tokens or ""].shape[1]

    @property
    def gives_every_position(self) -> bool:
        type_ = self.mod.outputs.get(self.logits or "")
        return isinstance(type_, TensorType) and len(type_.shape) == 3 and (type_.shape[1] != 1 or self.length == 1)

    @cached_property
    def counts_tokens(self) -> bool:
        """Whether it asks only how many tokens each row has, and not where they are, as GroupQueryAttention does."""
        readers = {one for name in self.masks for one in self._readers(name)}
        return Role.LAST_POSITION in self.roles.values() or readers == {"reduce_sum"}

    def described(self, chunk: Chunk, *, packed: bool, rolling: int, window: int | None) -> dict[str, Array]:
        """The inputs that say where the chunk stands.

        In a `packed` cache a token lies at its position. A cache that is `rolling` holds that many of the latest slots.
        """
        length = chunk.tokens.shape[1]
        slots = chunk.positions if packed else (chunk.past + np.arange(length))[None]
        values = {self.tokens or "": chunk.tokens}
        values |= {name: self._mask(name, chunk, rolling, window) for name in self.masks}
        counts = {
            Role.USE_CACHE: chunk.past > 0,
            Role.PAST_LENGTH: slots[:, 0],
            Role.TOTAL_LENGTH: slots.max() + 1,
            Role.LAST_POSITION: chunk.mask.sum(axis=1) - 1,
            Role.LENGTH: chunk.mask[:, chunk.past :].sum(axis=1),
        }
        for name, role in self.roles.items():
            if role is Role.POSITIONS:
                values[name] = self._positions(name, chunk, slots[0])
            elif role in counts:
                values[name] = self._count(name, np.ravel(counts[role]), len(chunk.tokens))
        return {name: convert(np.array(value, order="C"), self.types[name].dtype) for name, value in values.items()}

    def _positions(self, name: str, chunk: Chunk, slots: Array) -> Array:
        """With no axis for the batch they are places in the cache. Rotary embeddings of pictures take three sets."""
        shape = self.types[name].shape
        if len(shape) < 2:
            return slots[:1].reshape(np.ones(len(shape), int)) if shape in ((), (1,)) else slots
        leading = [dim if isinstance(dim, int) else 1 for dim in shape[:-2]]
        return np.broadcast_to(chunk.positions, (*leading, *chunk.positions.shape))

    def _count(self, name: str, counts: Array, batch: int) -> Array:
        shape = self.types[name].shape
        rows = batch if shape and shape[0] != 1 else 1
        return np.broadcast_to(counts[:rows], rows).reshape([rows, *[1] * len(shape)][: len(shape)])

    def _mask(self, name: str, chunk: Chunk, rolling: int, window: int | None) -> Array:
        """Of rank 2 it marks the tokens. Otherwise it says which keys each query sees, and a float one is added."""
        type_, (batch, total), length = self.types[name], chunk.mask.shape, chunk.tokens.shape[1]
        width = type_.shape[-1] if isinstance(type_.shape[-1], int) else rolling + length if rolling else total
        if total > width:
            raise InputError(f"the model has room for {width} tokens, and the prompt and the steps take {total}")
        columns = np.arange(width) - (width - total if rolling else 0)
        seen: Array = (columns >= 0) & (columns < total) & (chunk.mask[:, np.clip(columns, 0, total - 1)] == 1)
        if len(type_.shape) == 2:
            return seen
        behind = np.arange(total - length, total)[:, None] - columns
        reach = window if window and words_of(name) & {"local", "sliding"} else total
        # Padding sees itself, so that no softmax is empty.
        seen = (seen[:, None] | (behind == 0)) & (behind >= 0) & (behind < reach)
        seen = seen.reshape(batch, *[1] * (len(type_.shape) - 3), length, width)
        return np.where(seen, 0, -1e4 if type_.dtype.itemsize < 4 else -1e30) if is_float(type_.dtype) else seen

    def _content(self) -> str | None:
        has_encoder = self.tokens is not None and "decoder" in self.tokens and self.encoded is None
        return next((name for name in self._plain if name != self.tokens), None) if has_encoder else None

    def _roles(self, names: Sequence[str]) -> dict[str, Role]:
        roles = {x: self._by_use(x) if x in self._matrices else role_of(x, self.types[x]) for x in names}
        return {name: role for name, role in roles.items() if role is not Role.DATA}

    def _likeness_to_tokens(self, name: str) -> tuple[bool, bool]:
        words = words_of(name)
        return "decoder" in words, bool(words & _NAMES_TOKENS) and "type" not in words

    def _logits(self) -> str | None:
        """By its name, or else the first output that is as wide as a table which the tokens index."""
        tensors = {name: type_ for name, type_ in self.mod.outputs.items() if isinstance(type_, TensorType)}
        scores = {name: x.shape for name, x in tensors.items() if is_float(x.dtype) and len(x.shape) in (2, 3)}
        if self.tokens is None:
            return None
        named = (name for name in scores if "logits" in words_of(name))
        tables = {expr.operands[0].shape[0] for expr in self.mod.exprs() if _is_lookup(expr)}
        return next(named, None) or next((name for name, shape in scores.items() if shape[-1] in tables), None)

    def _is_encoding(self, name: str) -> bool:
        type_ = self.types[name]
        return is_of_encoder(name) and len(type_.shape) == 3 and role_of(name, type_) not in (Role.MASK, Role.CACHE)

    def _is_cache(self, name: str) -> bool:
        """An export need not name its inputs, and then whatever is large and no mask is taken for one."""
        type_ = self.types[name]
        role = role_of(name, type_)
        return role in (Role.CACHE, Role.STATE) or (role is Role.DATA and len(type_.shape) > 2)

    def _masks_encoder(self, name: str, masks: list[str]) -> bool:
        if is_of_encoder(name) or "decoder" in name:
            return is_of_encoder(name)
        read = self.types.get(self.encoded or self.content or "")
        is_as_long = read is not None and self.types[name].shape[-1] == read.shape[1]
        return is_as_long or self.content is not None or any("decoder" in other for other in masks)

    def _by_use(self, name: str) -> Role:
        """For a matrix of integers whose name says nothing."""
        if words_of(name) & {"type", "segment"}:
            return Role.DATA
        is_longer = self.types[name].shape[1] != self.length
        return Role.MASK if is_longer or self._readers(name) & _READS_MASK else Role.POSITIONS

    def _readers(self, name: str) -> set[str]:
        """The ops that first compute with an input's elements."""
        reached: list[Expr] = [param for param in self.mod.main.params if param.name == name]
        found = set()
        for value in reached:
            for user in self._users[value]:
                if isinstance(user, Control):
                    places = [at for at, arg in enumerate(user.args) if arg is value]
                    reached += [function.params[at] for function in user.functions for at in places]
                elif isinstance(user, Call) and not user.op.shape_value:
                    if _hands_on(user, value):
                        reached += [user] * (user not in reached)
                    else:
                        found.add("not_equal" if user.label == "cast" else user.label)
        return found

    @cached_property
    def _users(self) -> Mapping[Expr, list[Expr]]:
        users = defaultdict(list)
        for expr in self.mod.exprs():
            for operand in expr.operands:
                users[operand].append(expr)
        return users


def unknown_input(name: str) -> InputError:
    shown = printable(name)
    return InputError(f"cannot tell what the input {name!r} takes while decoding; give it with --input {shown}=VALUE")


def _is_integer_matrix(type_: TensorType) -> bool:
    return is_integer(type_.dtype) and len(type_.shape) == 2


def _hands_on(user: Call, value: Expr) -> bool:
    moves = user.op.moves == "all" or (user.op.moves is not None and user.args[0] is value)
    return moves or user.label in _CLAMPS or (user.label == "cast" and user.dtype != np.bool_)


def _is_lookup(expr: Expr) -> bool:
    return expr.label == "gather" and expr.operands[0].rank == 2 and not isinstance(expr.operands[1], Constant)
