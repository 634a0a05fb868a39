"""`original=` and `--original`, on an ONNX file that has no names and an original that has lines."""

import json
import logging

import numpy as np
import pytest

import span
from importers import from_onnx
from span import const, ops
from span.cli.main import cli
from span.formats import source_of
from tests.support.commands import span_command
from tests.support.source_maps import at, module, named, placeholder, weight

onnx = pytest.importorskip("onnx")

W1, W2, GAIN = weight(1, 8, 8), weight(2, 8, 8), 1 + weight(3, 8)
PLACES = {"MatMul_0": ("layer2", 2), "Relu_1": ("layer4", 4), "MatMul_2": ("layer5", 5), "Log_3": ("layer6", 6)}


def write_onnx(path, first=W1 * GAIN, second=W2, activation="Relu"):
    from tests.support.onnx_models import parse

    model = parse(f"""g (float[4,8] x) => (float[4,8] y) {{
        a = MatMul(x, w1)  b = {activation}(a)  c = MatMul(b, w2)  y = Log(c) }}""")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (first, np.abs(second)), ("w1", "w2")))
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("b", onnx.TensorProto.FLOAT, (4, 8)))
    onnx.save(model, path)
    return path


@pytest.fixture
def original(tmp_path):
    x = at(1, ops.reshape(placeholder(4, 8), (2, 2, 8)))
    x = at(4, ops.relu(at(3, at(2, x @ const(W1)) * const(GAIN))))
    x = at(6, ops.log(at(5, x @ const(np.abs(W2)))))
    span.save(module(at(7, ops.reshape(x, (4, 8)))), tmp_path / "net.span")
    return tmp_path / "net.span"


@pytest.fixture
def model(tmp_path):
    return write_onnx(tmp_path / "model.onnx")


def places(mod):
    spans = (expr.span for expr in mod.exprs() if isinstance(expr, span.Call))
    return {one.source_name: (one.scope, one.location and one.location.line) for one in spans}


def test_spans_gain_recovered_origins_and_keep_their_own_node(model, original):
    mod, plain = span.load(model, original=original), span.load(model)
    assert places(mod) == PLACES
    assert span.structural_equal(mod, plain)
    [product] = mod.find("net.py:3")
    assert [(one.node, one.recovered) for one in product.span.origins] == [
        ("MatMul_0", False),
        ("node3", True),
        ("node2", True),
    ]
    assert [one.node for one in product.span.result_of] == ["MatMul_0", "node3"]
    assert mod.find("layer2") == mod.find("MatMul_0") == [product]
    origins = {origin for expr in mod.exprs() for origin in expr.span.origins}
    assert len({origin.id for origin in origins}) == len(origins)
    assert source_of(mod).path == model


def test_a_line_of_which_nothing_is_left_is_found_at_its_tensor(model, original):
    assert [expr.span.source_name for expr in span.load(model, original=original).find("net.py:7")] == ["Log_3"]


def test_the_lines_outlive_the_original(model, original, tmp_path):
    mod = span.load(model, original=original)
    original.unlink()
    span.save(mod, tmp_path / "mapped.span")
    onnx.save(span.to_onnx(mod), tmp_path / "mapped.onnx")
    text = span.parse(mod.astext(detail="full"), mod.params)
    for again in (span.load(tmp_path / "mapped.span"), span.load(tmp_path / "mapped.onnx"), text, span.optimize(mod)):
        assert places(again) == PLACES
        assert again.find("MatMul_0") == [expr for expr in again.find("net.py:3") if expr.operands]


def test_mapping_again_adds_nothing(model, original):
    mod = span.load(model, original=original)
    assert span.map_sources(mod, original).mod.astext(detail="full").count("node3") == mod.astext(detail="full").count(
        "node3"
    )


def test_lines_pass_along_a_chain_of_conversions(model, original, tmp_path):
    middle = span.load(model, original=original)
    assert places(span.load(write_onnx(tmp_path / "last.onnx"), original=middle)) == PLACES


@pytest.mark.parametrize("freeze_params", [True, False])
def test_an_importer_takes_it(model, original, freeze_params):
    mod, params = from_onnx(onnx.load(model), original=original, freeze_params=freeze_params)
    assert places(mod) == PLACES
    assert set(params) == {"w1", "w2"}
    assert list(mod.inputs) == ["x", *([] if freeze_params else params)]


def test_the_functions_take_it(model, original, tmp_path):
    assert {row.name for row in span.profile(model, original=original).by("module")} == {x for x, _ in PLACES.values()}
    nothing = [np.zeros((4, 8), "f4")]
    assert span.check_numerics(span.load(model), nothing, original=original).findings[0].span.location.line == 6
    faulty = write_onnx(tmp_path / "faulty.onnx", activation="Sigmoid")
    row = span.compare(model, faulty, original=original, on="none").first_divergence
    assert (row.span.location.line, row.other_span.location.line) == (4, 4)
    assert places(span.partition.partition_for(model, "tensorrt", original=original).mod) == PLACES


def test_a_runtime_still_knows_the_nodes(model, original):
    pytest.importorskip("onnxruntime")
    assert span.compare(model, on="onnxruntime", original=original).ok
    report = span.profile(model, on="onnxruntime", original=original, runs=1)
    assert report.attributed == 1
    assert "/src/net.py:5" in [row.name for row in report.by("line") if row.seconds]


def test_the_coverage_is_logged_and_a_gap_is_a_warning(model, original, caplog):
    longer = module(named("extra", ops.tanh(span.load(model).main.body)))
    with caplog.at_level(logging.INFO, "span"):
        span.load(model, original=original)
        span.profile(longer, original=original, runs=1)
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING"]
    assert caplog.messages[0] == "model.onnx: 4 of 4 arithmetic nodes (100%) mapped to net.span"
    assert "no certain source: extra (tanh)" in str(span.map_sources(longer, original))


def test_every_command_that_takes_a_model_takes_it():
    for name in cli.list_commands(None):
        assert "--original" in [flag for param in cli.get_command(None, name).params for flag in param.opts], name


def test_a_command_states_the_coverage_apart_from_its_report(model, original):
    result = span_command("profile", model, "--original", original, "--by", "line", "--json")
    assert {row["name"] for row in json.loads(result.stdout)["rows"]} == {f"/src/net.py:{n}" for n in (2, 4, 5, 6)}
    assert result.stderr == "model.onnx: 4 of 4 arithmetic nodes (100%) mapped to net.span\n"


def test_blame_answers_for_a_node_with_no_converter(original, tmp_path):
    custom = write_onnx(tmp_path / "custom.onnx", activation="local.Rectify")
    assert "at net.py:4" in span_command("blame", custom, "--original", original, "Rectify_1").stdout


def test_an_unsupported_op_is_reported_at_the_originals_line(original, tmp_path):
    custom = write_onnx(tmp_path / "custom.onnx", activation="local.Rectify")
    assert "module layer4) at net.py:4" in span_command("check", custom, "--original", original, status=1).stdout
    with pytest.raises(span.UnsupportedOpError) as raised:
        span.load(custom, original=original)
    assert [(node.node, node.location.line) for node in raised.value.nodes] == [("Rectify_1", 4)]


def test_the_original_may_be_one_of_the_two_models(model, original):
    assert span_command("compare", original, model, "--original", original, "--on", "none").stderr.count("mapped") == 1


def test_a_diff_of_two_conversions_has_the_original_s_lines(model, original, tmp_path):
    other = write_onnx(tmp_path / "other.onnx", activation="Tanh")
    assert "net.py:4" in span_command("diff", model, other, "--original", original, status=1).stdout


def test_another_network_is_refused(original, tmp_path):
    other = write_onnx(tmp_path / "other.onnx", weight(8, 8, 8), weight(9, 8, 8))
    result = span_command("show", other, "--original", original, status=2)
    assert "other.onnx and net.span are not the same network" in result.stderr
    assert not result.stdout


def test_bad_originals_are_named(model, original, tmp_path):
    with pytest.raises(span.UsageError, match=r"the original cannot be imported: .*absent\.pt2"):
        span.load(model, original=tmp_path / "absent.pt2")
    with pytest.raises(span.UsageError, match=r"the original cannot be imported: .*got int"):
        span.load(model, original=3)
    with pytest.raises(span.UsageError, match="spans=False"):
        span.load(model, original=original, spans=False)


def test_the_original_is_not_written_over(model, original):
    before = original.read_bytes()
    span_command("show", model, "--original", original, "-o", original, status=2)
    span_command("optimize", model, "--original", original, "-o", original, status=2)
    assert original.read_bytes() == before
