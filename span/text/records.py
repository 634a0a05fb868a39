"""The records that follow the functions in the full text, each a line."""

from __future__ import annotations

from typing import TYPE_CHECKING

from span.ir.attributes import freeze
from span.ir.spans import Origin, Span
from span.provenance.implied import implied_results
from span.provenance.ropes import SpanTable
from span.support.quoting import quote
from span.text.syntax import format_attribute, format_role

if TYPE_CHECKING:
    from span.module import Module


def interface_records(mod: Module) -> list[str]:
    return [
        _record("outputs", names=mod.output_names),
        *(_record("alias", name=alias, of=name) for alias, name in mod.aliases.items()),
        *(_record("quantization", of=name, **vars(scale)) for name, scale in mod.quantization.items()),
    ]


def provenance_records(table: SpanTable, mod: Module) -> list[str]:
    implied = implied_results(mod.main, table.spans, mod.absorbed)

    def reference(part: Origin | Span) -> str:
        return f"!{table.origins[part]}" if isinstance(part, Origin) else f"#{table.number(part)}"

    return [
        *(f"{reference(origin)} = {_origin_record(origin)}" for origin in table.origins),
        *(
            f"{reference(span)} = span({', '.join([quote(span.source_name), *map(reference, span.parts)])})"
            + format_role(span, span.id in implied)
            for span in table.spans
        ),
        *(
            f"absorbed {reference(gone)} by {'' if relation == 'equal' else relation + ' '}{reference(survivor)}"
            for gone, survivor, relation in mod.absorbed
        ),
    ]


def _origin_record(origin: Origin) -> str:
    frames = [(f"{frame.file}:{frame.line}", frame.function, *(frame.columns or ())) for frame in origin.frames]
    details = {"op_type": origin.op_type, "scope": origin.scope, "frames": frames, "recovered": origin.recovered}
    given = {name: value for name, value in details.items() if value}
    return _record("origin", id=origin.id, framework=origin.framework, node=origin.node, **given)


def _record(kind: str, **fields: object) -> str:
    return f"{kind}({', '.join(f'{name}={format_attribute(freeze(value))}' for name, value in fields.items())})"
