"""The one way from a source graph to a Module."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from importers.common.builder import Builder, Refusal, Restart, RestartState
from importers.common.control_flow import RETRIED, retry_other_choice
from importers.common.converters import ConverterTable
from importers.common.nodes import SourceNode, Unsupported
from importers.common.options import ImportOptions
from span.errors import ConversionError, InvalidModelError, UnsupportedOpError, counted
from span.ir.dtypes import Array
from span.ir.expr import Expr, Function
from span.ir.spans import Origin, Span
from span.module import Module, Quantization, unique_names
from span.passes.weights import lift_params
from span.support.collector import collector_paused
from span.support.quoting import printable

_MOST_RESTARTS = 100


@dataclass
class Outputs:
    """A converted graph's outputs in order, with further names and scales for them or for the inputs."""

    values: Sequence[tuple[str, Expr]]
    aliases: Mapping[str, str] = field(default_factory=dict)
    quantization: Mapping[str, Quantization] = field(default_factory=dict)


@collector_paused()
def import_model(
    framework: str,
    converters: ConverterTable,
    options: ImportOptions,
    convert: Callable[[Builder], Outputs],
    *,
    nodes: Callable[[], Iterable[SourceNode]],
    title: str = "the model",
    defer_origins: bool = False,
) -> tuple[Module, dict[str, Array]]:
    """Build a module with `convert`, which may be called again with a fresh builder.

    Once any node is refused, `nodes` lists all that would go through `converters`, inner graphs
    included, so that every unsupported one is reported together. `title` names the model there.

    With `defer_origins`, a node's `origins` is called only when someone reads them, perhaps long after
    the import. It must then depend on nothing that the caller can change, and may not raise.
    """
    restart_state = RestartState()
    for _ in range(_MOST_RESTARTS):
        builder = Builder(framework, converters, options, restart_state, defer_origins)
        try:
            mod = _finish(builder, convert(builder))
        except Restart:
            continue
        except Refusal as refusal:
            raise _unsupported_error(builder, refusal, nodes(), title) from None
        except RETRIED:
            if retry_other_choice(builder, 0):
                continue
            raise
        except RecursionError:
            raise InvalidModelError(f"{title} nests its functions or control flow too deeply") from None
        return (mod, mod.params) if options.freeze_params else lift_params(mod)
    raise ConversionError(f"the types of the state in {title} do not settle")


def _finish(builder: Builder, outputs: Outputs) -> Module:
    builder.inputs.check_all_used()
    body = builder.main_body([value for _, value in outputs.values])
    inputs = builder.inputs.variables
    # State shares the parameters' names with the inputs, and gives way to them.
    state_names = unique_names([*inputs, *builder.state])[len(inputs) :]
    for name, (variable, _) in zip(state_names, builder.state.values(), strict=True):
        variable.name = name
    return Module(
        Function([*inputs.values(), *(variable for variable, _ in builder.state.values())], body),
        output_names=[name for name, _ in outputs.values],
        state={variable.name: state for variable, state in builder.state.values()},
        aliases={**outputs.aliases, **builder.inputs.aliases},
        quantization=outputs.quantization,
        absorbed=tuple(builder.absorptions(body)),
    )


def _unsupported_error(builder: Builder, first: Refusal, nodes: Iterable[SourceNode], title: str) -> UnsupportedOpError:
    refused = [(node, reason) for node in nodes if (reason := _refusal_reason(builder, node)) is not None]
    if not any(node.op_type == first.node.op_type and reason == first.reason for node, reason in refused):
        refused.insert(0, (first.node, first.reason))
    groups: dict[tuple[str, str], list[Span]] = defaultdict(list)
    reasons: dict[Origin, str] = {}
    for node, reason in refused:
        span = builder.span_of(node)
        groups[node.op_type, reason].append(span)
        reasons[span.origins[0]] = reason
    rows = [
        [printable(op_type), counted(len(spans), "node"), printable(spans[0].source_name), _place(spans[0])]
        for (op_type, _), spans in groups.items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    count = len({op_type for op_type, _ in groups})
    lines = [f"{counted(count, 'operator')} in {printable(title)} {'is' if count == 1 else 'are'} not supported"]
    for row, (_, reason) in zip(rows, groups, strict=True):
        lines.append("  " + "   ".join(map(str.ljust, row, widths)).rstrip())
        lines += [f"    {printable(reason)}"] if reason else []
    if builder.options.unsupported == "opaque":
        lines.append(
            "With no declared result types, they cannot stay opaque. Supply converters with custom_convert_map."
        )
    else:
        lines.append(
            "Supply converters with custom_convert_map, or look at the rest with `span show --unsupported opaque`."
        )
    return UnsupportedOpError("\n".join(lines), list(reasons), reasons)


def _refusal_reason(builder: Builder, node: SourceNode) -> str | None:
    if node.op_type in builder.options.custom_convert_map:
        return None
    try:
        builder.converters.lookup(node).arguments(node)
    except Unsupported as reason:
        stays_opaque = builder.options.unsupported == "opaque" and node.declared_types() is not None
        return None if stays_opaque else str(reason)
    return None


def _place(span: Span) -> str:
    return f"at {span.location}" if span.location else ""
