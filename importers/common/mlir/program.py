"""One function of an MLIR module as regions of operations, with every call inlined.

Each use of a function so gets nodes, and origins, of its own. The inlining is done in the module itself, which leaves
every value outside loops and branches in one block, where a run can be asked for it.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from importers.common.builder import Builder
from importers.common.mlir.attributes import Decoder
from importers.common.mlir.converters import CUSTOM_CALLS, converter
from importers.common.mlir.locations import Locations, Place
from importers.common.mlir.naming import describe
from importers.common.mlir.nodes import Operation, Region, token
from importers.common.mlir.reading import bindings, legalize, read_module
from importers.common.nodes import Unsupported
from span.errors import ConversionError, InvalidModelError, OptionError
from span.ir.expr import Expr, const, unpack
from span.ir.types import TupleType, Type

_MOST_OPERATIONS = 2_000_000
_DEEPEST_CALL = 128
_RETURNS = "func.return", "stablehlo.return", "sdy.return"
_WRAPPED_MAIN = "_wrapped_jax_export_main"
_OF_THE_CALL = (
    *("api_version", "call_target_name", "called_computations", "has_side_effect"),
    *("operand_layouts", "output_operand_aliases", "result_layouts"),
)
_OUTSIDE = "it exchanges values with the host or with another device"
_REASONS = dict.fromkeys(["stablehlo.infeed", "stablehlo.outfeed", "stablehlo.recv", "stablehlo.send"], _OUTSIDE) | {
    "sdy.manual_computation": "it is a shard_map, which runs on several devices; export the model for one",
}


class Parameter(NamedTuple):
    """`name` is JAX's, such as `params['w']`, or empty."""

    name: str
    type: Type


class Program:
    """`custom` are the op types that the caller has converters for. With several `platforms`, the CPU's code is taken.

    `parameters` and `result_names` leave out tokens and the platform's index, which are no inputs or outputs.
    """

    def __init__(
        self,
        content: bytes,
        title: str,
        *,
        custom: Collection[str] = (),
        platforms: Sequence[str] = (),
        entry: str | None = None,
    ) -> None:
        self.module = read_module(content, title)
        self.title = title
        legalize(self.module, {*converter, *custom}, title)
        reader = _Reader(self.module, title, custom)
        self.function = reader.entry(entry)
        self.block = self.function.regions[0].blocks[0]
        names = [platform.lower() for platform in platforms]
        self.platform = None if len(names) < 2 else names.index("cpu") if "cpu" in names else 0
        self.is_token = reader.decoder.is_token
        try:
            self.parameters = reader.parameters(self.function, skipped=int(self.platform is not None))
            self.result_names = reader.result_names(self.function)
            self.main = reader.main(self.function)
        except Unsupported as reason:
            raise ConversionError(f"{title} cannot be imported: {reason}") from None
        except UnicodeDecodeError:
            raise InvalidModelError(f"{title} is damaged: one of its names is not UTF-8") from None

    def convert(self, builder: Builder, arguments: Sequence[Expr]) -> list[Expr]:
        """The results, with tuples flattened."""
        types = [parameter.type for parameter in self.block.arguments]
        index = [] if self.platform is None else [const(self.platform, "int64" if "i64" in str(types[0]) else "int32")]
        given = iter([*index, *arguments])
        results = self.main.convert(builder, [token() if self.is_token(type_) else next(given) for type_ in types])
        kept = (x for x, value in zip(results, self.results, strict=True) if not self.is_token(value.type))
        return [leaf for result in kept for leaf in _leaves(result)]

    @property
    def results(self) -> Sequence[Any]:
        return self.main.results

    def operations(self) -> Iterator[Operation]:
        return self.main.all_operations()


def _leaves(value: Expr) -> list[Expr]:
    if not isinstance(value.type, TupleType):
        return [value]
    return [leaf for field in unpack(value) for leaf in _leaves(field)]


class _Site(NamedTuple):
    """Where a function's operations are being inlined, and the call that traced that function."""

    call: Place
    tracer: Place
    depth: int = 0


class _Reader:
    def __init__(self, module: Any, title: str, custom: Collection[str]) -> None:
        self.decoder = Decoder()
        self._ir = bindings("ir")
        self._title = title
        self._custom = custom
        self._locations = Locations()
        self._values: dict[Hashable, Expr] = {}
        self._places: dict[Operation, Place] = {}
        self._steps_left = _MOST_OPERATIONS
        definitions = (view.operation for view in module.body.operations)
        self._functions = {op.attributes["sym_name"].value: op for op in definitions if op.name == "func.func"}
        replicas = module.operation.attributes
        self._is_replicated = "mhlo.num_replicas" in replicas and str(replicas["mhlo.num_replicas"]).split()[0] != "1"

    def entry(self, name: str | None) -> Any:
        defined = {name: op for name, op in self._functions.items() if op.regions[0].blocks}
        public = [name for name, op in defined.items() if "private" not in str(_optional(op, "sym_visibility"))]
        if name is None and not public:
            raise InvalidModelError(f"{self._title} holds MLIR with no public function of StableHLO")
        chosen = name or (public[0] if len(public) == 1 else "main")
        if chosen not in defined:
            available = ", ".join(map(repr, public))
            raise OptionError(f"{self._title} has no function {chosen!r}; it has {available}", "signature")
        return defined[chosen]

    def parameters(self, function: Any, skipped: int) -> list[Parameter]:
        """An export with symbolic sizes wraps its function in one that has no names, and lacks its first parameters."""
        own = list(function.regions[0].blocks[0].arguments)[skipped:]
        is_wrapper = function.attributes["sym_name"].value == "main" and _WRAPPED_MAIN in self._functions
        named = list(self._block(_WRAPPED_MAIN).arguments)[-len(own) :] if is_wrapper and own else own
        return [
            Parameter(self._locations.place(twin.location).name, self.decoder.type(value.type))
            for value, twin in zip(own, named if len(named) == len(own) else own, strict=True)
            if not self.decoder.is_token(value.type)
        ]

    def result_names(self, function: Any) -> list[str]:
        """As JAX has them, such as `result['logits']`. There are none if any is missing."""
        types = function.attributes["function_type"].value.results
        listed = zip(_optional(function, "res_attrs") or (), types, strict=False)
        kept = [attrs for attrs, type_ in listed if not self.decoder.is_token(type_)]
        names = [attrs["jax.result_info"] for attrs in kept if "jax.result_info" in attrs]
        is_whole = len(names) == len(kept) and all(isinstance(name, self._ir.StringAttr) for name in names)
        return [name.value for name in names] if is_whole else []

    def main(self, function: Any) -> Region:
        main = self._region(function.regions[0], _Site(Place(), self._tracer(function.regions[0].blocks[0])))
        describe(main, self._places)
        return main

    def _block(self, name: str) -> Any:
        if name not in self._functions or len(blocks := self._functions[name].regions[0].blocks) != 1:
            raise Unsupported(f"the function {name!r} must be defined in it, as one block")
        return blocks[0]

    def _tracer(self, block: Any) -> Place:
        return self._locations.place(block.operations[len(block.operations) - 1].location)

    def _region(self, source: Any, site: _Site) -> Region:
        if len(source.blocks) != 1:
            raise Unsupported("each of its regions must be one block")
        block = source.blocks[0]
        region = Region(list(block.arguments), self._values)
        self._read([view.operation for view in block.operations], site, region)
        return region

    def _read(self, ops: Sequence[Any], site: _Site, region: Region) -> None:
        self._steps_left -= len(ops)
        if self._steps_left < 0 or site.depth > _DEEPEST_CALL:
            raise InvalidModelError(
                f"{self._title} calls itself, nests more than {_DEEPEST_CALL} calls and regions, "
                f"or has more than {_MOST_OPERATIONS:,} operations once its calls are inlined"
            )
        for op in ops:
            if op.name in _RETURNS:
                region.results = list(op.operands)
                continue
            place = self._locations.place(op.location).after(site.tracer).within(site.call)
            op_type = self._op_type(op)
            if op_type == op.name and op_type in ("func.call", "stablehlo.composite"):
                callee = op.attributes["callee" if op_type == "func.call" else "decomposition"].value
                tracer = self._tracer(self._block(callee))
                self._read(self._inline(op, callee), _Site(place, tracer, site.depth + 1), region)
            else:
                region.operations.append(node := self._operation(op, op_type, site._replace(depth=site.depth + 1)))
                self._places[node] = place

    def _op_type(self, op: Any) -> str:
        """A custom call goes by its target, and so does a composite that has a converter."""
        name: str = op.name
        if name == "stablehlo.custom_call":
            target: str = op.attributes["call_target_name"].value
            is_known = target in self._custom or target in CUSTOM_CALLS
            return name if name in self._custom and not is_known else target
        if name == "stablehlo.composite":
            own: str = op.attributes["name"].value
            return own if own in self._custom or (own.startswith("chlo.") and own in converter) else name
        return name

    def _inline(self, call: Any, callee: str) -> list[Any]:
        """Put a copy of the function's operations in the place of the call, and return them."""
        copy = self._functions[callee].clone(ip=False).operation
        block = copy.regions[0].blocks[0]
        for parameter, operand in zip(block.arguments, call.operands, strict=True):
            parameter.replace_all_uses_with(operand)
        *body, last = (view.operation for view in block.operations)
        for op in body:
            op.move_before(call)
        for result, value in zip(call.results, last.operands, strict=True):
            result.replace_all_uses_with(value)
        copy.erase()
        call.erase()
        return body

    def _operation(self, op: Any, op_type: str, site: _Site) -> Operation:
        node = Operation("", op_type, operands=list(op.operands), results=list(op.results))
        node.is_custom_call = op.name == "stablehlo.custom_call"
        try:
            node.types = [self.decoder.type(result.type) for result in op.results]
            attrs = self.decoder.attributes(op)
            node.attrs = self._own_attributes(op.name, attrs)
            node.regions = [self._region(region, site) for region in op.regions]
            if op_type == "stablehlo.dynamic_reduce_window":
                node.regions = [self._called(name, site) for name in attrs.get("called_computations", ())]
        except Unsupported as reason:
            node.refusal = str(reason)
        node.refusal = node.refusal or self._refusal(op.name, op_type)
        return node

    def _called(self, name: str, site: _Site) -> Region:
        """A function of scalars is never inlined, so it is read where it stands."""
        return self._region(self._block(name).region, site)

    def _own_attributes(self, mlir_name: str, attrs: dict[str, Any]) -> dict[str, Any]:
        """An attribute with a dialect's prefix is an annotation, which any pass may drop."""
        if mlir_name == "stablehlo.composite":
            return dict(attrs.get("composite_attributes", {}))
        own = {name: value for name, value in attrs.items() if "." not in name}
        if mlir_name != "stablehlo.custom_call":
            return own
        own = {name: value for name, value in own.items() if name not in _OF_THE_CALL and value != ""}
        nested = [own.pop("backend_config")] if isinstance(own.get("backend_config"), dict) else []
        for given in (*nested, attrs.get("mhlo.backend_config"), attrs.get("mhlo.attributes")):
            own |= given if isinstance(given, dict) else {}
        return own

    def _refusal(self, mlir_name: str, op_type: str) -> str:
        if mlir_name == "stablehlo.custom_call" and op_type not in CUSTOM_CALLS:
            return "it is a stablehlo.custom_call, whose code is not in the model"
        if self._is_replicated and op_type.endswith(("_id", "all_gather", "all_reduce", "cross-replica-sum")):
            return "the program runs on several replicas; export the model for one device"
        return _REASONS.get(op_type, "")


def _optional(op: Any, name: str) -> Any:
    return op.attributes.get(name)
