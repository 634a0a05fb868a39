"""`Span.is_result`, through every pass and every saved form."""

from pathlib import Path

import numpy as np
import pytest

import span
from span import ops
from span.ir.visit import local_exprs
from tests.support.matching import assert_matches, sample
from tests.support.random_graphs import random_inputs, random_module
from tests.support.released_files import REWRITTEN, layer_norm, legalized, moved
from tests.support.rewrites import module, node, result_flags, tensor, weight

FIXTURES = Path(__file__).parents[1] / "storage" / "fixtures"
# For each module, the op that yields each node's result.
RESULTS = {
    "legalized": {"norm": "add"},
    "moved": {"first": "exp", "last": "tanh"},
    "moved_split": {"first": "exp", "last": "tanh"},
    "promoted": {"scaled": "exp", "last": "tanh"},
    "projected": {"first": "exp", "halves": "split TupleGetItem TupleGetItem", "last": "add"},
    "looped": {"loop": "While TupleGetItem"},
}


def results(mod):
    found = {}
    for expr in mod.exprs():
        if expr.span.is_result and expr.operands:
            found.setdefault(expr.span.node.node, []).append(expr.label)
    return {name: " ".join(labels) for name, labels in found.items()}


def saved(mod, tmp_path):
    span.save(mod, tmp_path / "m.span")
    return span.load(tmp_path / "m.span")


def test_constants_and_parts_are_not_results_whatever_their_suffix():
    result = span.SpanFiller("n", suffix="").fill(ops.relu(tensor("x", 2) * 2.0))
    assert result_flags(span.Module.from_expr(result)) == [True, False, False, True]


def test_a_name_does_not_decide_it():
    mod = module(node("looks_PART_0", ops.relu(tensor("x", 2))))
    for again in (mod, span.parse(str(mod)), span.parse(mod.astext(detail="full"))):
        assert again.main.body.span.is_result


def test_ids_tell_equal_spans_apart_and_outlive_rebuilding():
    origin = span.Origin("test", "n")
    first, second = span.Span("n", [origin]), span.Span("n", [origin], is_result=False)
    assert first == second
    assert first.id != second.id
    mod = module(node("last", ops.exp(tensor("x", 2) * 1.0)))
    assert span.optimize(mod).main.body.span.id == mod.main.body.span.id


@pytest.mark.parametrize("build", REWRITTEN)
def test_a_node_has_only_its_own_results_after_a_pass_and_in_every_saved_form(build, tmp_path):
    mod = build()
    short, full = str(mod), mod.astext(detail="full")
    for again in (mod, saved(mod, tmp_path), span.parse(short, mod.params), span.parse(full, mod.params)):
        assert results(again) == RESULTS[build.__name__]
        assert str(again) == short


@pytest.mark.parametrize("build", REWRITTEN)
def test_files_of_the_first_release_get_the_field(build):
    mod = span.load(FIXTURES / f"v1_{build.__name__}.span")
    parsed = span.parse((FIXTURES / f"v1_{build.__name__}.txt").read_text(), mod.params)
    assert results(mod) == results(parsed) == RESULTS[build.__name__]
    assert result_flags(mod) == result_flags(parsed)
    inputs = random_inputs(mod)
    assert_matches(span.run(mod, inputs), span.run(build(), inputs))


def test_a_short_text_of_the_first_release_gets_the_field():
    text = (FIXTURES / "v1_legalized.short.txt").read_text()
    mod = span.parse(text, legalized().params)
    assert results(mod) == RESULTS["legalized"]
    assert str(mod) == text


def test_an_op_in_another_layout_says_so_in_the_text_and_cannot_be_extracted():
    assert " part /* act " in str(moved())
    for mod in (moved(), span.load(FIXTURES / "v1_moved.span")):
        with pytest.raises(span.UsageError, match="its own value is gone"):
            span.extract(mod, outputs=["act"])


@pytest.mark.parametrize("seed", range(12))
def test_a_result_has_the_value_that_its_node_had_before_the_passes(seed):
    mod = random_module(seed)
    rewritten = span.optimize(
        span.legalize(mod, lambda call: call.op.kernel is not None and call.op.name != "layer_norm")
    )
    inputs = random_inputs(mod)

    def values(of):
        exprs = [e for e in local_exprs(of.main) if e.span.is_result and isinstance(e.type, span.TensorType)]
        arrays = span.run(span.Module(span.Function(of.main.params, span.Tuple(exprs))), inputs)
        return [(expr.span.node, array) for expr, array in zip(exprs, arrays, strict=True)]

    before, after = values(mod), values(rewritten)
    for origin in {origin for origin, _ in before} & {origin for origin, _ in after}:
        had, has = ([array for at, array in pairs if at == origin] for pairs in (before, after))
        assert len(has) <= len(had)
        for array in has:
            assert any(array.shape == old.shape and np.allclose(array, old, 1e-3, 1e-3, equal_nan=True) for old in had)


def test_a_region_has_no_second_copy_of_a_result():
    mod = module(node("act", ops.relu(node("conv", ops.conv(tensor("x", 1, 2, 3, 3), weight("w", 2, 2, 1, 1))))))
    partition = span.partition_for_tensorrt(mod)
    assert partition.regions
    assert results(partition.mod) == results(mod)


def test_profile_counts_the_bytes_of_a_legalized_node_once():
    (whole,), (expanded,) = (
        [row.activation_bytes for row in span.profile(mod).rows] for mod in (layer_norm(), legalized())
    )
    assert whole == expanded == sample(2, 4).nbytes


@pytest.mark.parametrize("build", [layer_norm, legalized])
def test_one_node_of_an_onnx_export_is_the_result_of_the_node_that_it_came_from(build, tmp_path):
    (tmp_path / "m.onnx").write_bytes(span.to_onnx(build()).SerializeToString())
    mod = span.load(tmp_path / "m.onnx")
    for again in (mod, saved(mod, tmp_path), span.parse(mod.astext(detail="full"), mod.params)):
        yields = [
            e for e in again.exprs() if e.operands and "norm" in [o.node for o in e.span.result_of if o.recovered]
        ]
        assert yields == [again.main.body]
    assert mod.main.body.span.source_name == "norm"
