import collections
import functools
from pathlib import Path

import onnx
import pytest

import span
from importers.onnx.model import op_name
from importers.onnx.table import converter
from tests.support.importing import run_checking_types
from tests.support.onnx_cases import node_cases

pytestmark = pytest.mark.conformance

PAGE = Path(__file__).parents[3] / "docs" / "support" / "onnx.md"
RANDOM = "Its expected values are one draw of NumPy's generator."
KNOWN_FAILURES = {
    "test_affine_grid_3d_align_corners_expanded": (
        "Refused when run: the arms of an `If` differ in rank, and the case takes the arm that was left out."
    ),
    "test_attention_4d_causal_fp16_expanded": (
        "2 of 192 values are two float16 steps off: the case rounds after each step of Softmax, and Modelspan once."
    ),
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "Refused: the case counts the overhang of `ceil_mode` as padding, and onnxruntime does not."
    ),
}


@functools.cache
def failures():
    """The error of each case that fails, by name."""
    errors = {}
    for name, case in node_cases().items():
        try:
            mod = case.imported()
            span.verify_span(mod)
            outputs = run_checking_types(mod, case.inputs)
            if case.random:
                assert [(x.shape, x.dtype) for x in outputs] == [(x.shape, x.dtype) for x in case.expected]
            else:
                case.check(outputs)
        except Exception as error:
            errors[name] = error
    return errors


def test_exactly_the_listed_cases_fail():
    unexpected = {name: repr(error) for name, error in failures().items() if name not in KNOWN_FAILURES}
    assert unexpected == {}
    assert sorted(failures()) == sorted(KNOWN_FAILURES.keys() & node_cases().keys())


def test_each_listed_case_fails_as_it_says():
    for name, error in failures().items():
        assert isinstance(error, span.SpanError) == KNOWN_FAILURES.get(name, "").startswith("Refused"), name


def test_every_operator_of_the_default_domain_converts():
    schemas = [schema for schema in onnx.defs.get_all_schemas() if schema.domain == ""]
    assert [schema.name for schema in schemas if schema.name not in converter and not _has_body(schema)] == []


def test_write_the_support_table():
    cases = node_cases()
    failing = {name: KNOWN_FAILURES.get(name, "Unexplained.") for name in failures()}
    failing |= {name: RANDOM for name, case in cases.items() if case.random}
    counts = collections.defaultdict(lambda: [0, 0])
    for name, case in cases.items():
        first, *others = case.model.graph.node
        if not others and "_expanded" not in name:
            counts[op_name(first.domain, first.op_type)][name in failing] += 1
    schemas = {op_name(schema.domain, schema.name): schema for schema in onnx.defs.get_all_schemas()}
    lines = [
        "# ONNX operators",
        "",
        "`make conformance` writes this page. The [guide](../importers/onnx.md) gives the limits within an operator.",
        "",
        f"Of the {len(cases):,} node cases in onnx {onnx.__version__}, **{len(cases) - len(failing):,} pass**. Each is "
        "imported with all its inputs left as inputs, checked by `verify_span`, run on the `numpy` target, and "
        "compared within the case's own tolerances.",
        "",
        "| Case that does not pass | Why |",
        "|---|---|",
        *(f"| `{name}` | {reason} |" for name, reason in failing.items()),
        "",
        "The last column counts the cases that consist of this operator alone.",
        "",
        "| Operator | Imported | Cases passed |",
        "|---|---|---|",
    ]
    for name in sorted({*schemas, *converter}, key=lambda name: name.rpartition("::")):
        how = "by its function body" if name in schemas and _has_body(schemas[name]) else "no"
        how = f"from opset {converter.first_version(name)}" if name in converter else how
        passed, failed = counts[name]
        lines.append(f"| `{name}` | {how} | {f'{passed} of {passed + failed}' if passed + failed else ''} |")
    PAGE.parent.mkdir(exist_ok=True)
    PAGE.write_text("\n".join(lines) + "\n")
    assert "Unexplained." not in failing.values()


def _has_body(schema):
    return schema.has_function or schema.has_context_dependent_function
