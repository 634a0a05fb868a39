import json

import onnx
import pytest
from click.testing import CliRunner

import span
from span import ops
from span.cli.main import cli
from tests.support.matching import assert_matches, sample


def tag(expr, name, line):
    return span.set_span(expr, span.Origin("test", name, "Layer", f"net.{name}", (span.Frame("net.py", line),)))


@pytest.fixture
def model(tmp_path):
    value = tag(tag(span.var("x", ("batch", 3)), "x", 1) @ span.const(sample(3, 5)), "first", 2)
    for index in range(7):
        value = tag(ops.cumprod(value, axis=1), f"odd{index}", 3)
    value = tag(ops.cumsum(tag(value @ span.const(sample(5, 2)), "last", 4), axis=1), "total", 5)
    span.save(span.Module.from_expr(tag(ops.relu(value), "act", 6)), tmp_path / "model.span")
    return tmp_path / "model.span"


def partition(*arguments):
    return CliRunner().invoke(cli, ["partition", *map(str, arguments)])


def test_report(model):
    result = partition(model)
    assert result.exit_code == 0
    assert result.output.splitlines() == [
        "56.2% of 89 FLOPs (at batch=1) offloaded in 2 regions, by the conservative rules",
        "",
        "region      ops  FLOPs  from   to",
        "tensorrt_0    1  33.7%  first  first",
        "tensorrt_1    1  22.5%  last   last",
        "",
        "refused (7 ops, 39.3% of FLOPs): "
        "TensorRT has no layer for cumprod; replace it in the model, or write a plugin",
        "  op       node  module    line",
        *(f"  cumprod  odd{index}  net.odd{index}  net.py:3" for index in range(5)),
        "  and 2 more (--all lists them)",
        "",
        "refused (1 op, 2.2% of FLOPs): only the permissive rules offload cumsum",
        "  op      node   module     line",
        "  cumsum  total  net.total  net.py:5",
        "",
        "dropped (1 op, 2.2% of FLOPs): accepted, but in a region with too little arithmetic to be worth offloading",
        "  op    node  module   line",
        "  relu  act   net.act  net.py:6",
        "",
        "The conservative rules refuse much that a current TensorRT takes. "
        'To see what it does take, use --for tensorrt, or partition_for(model, "tensorrt").',
    ]
    assert "odd6" in partition(model, "--all").output


def test_an_accelerator_by_name_gives_the_cost_of_each_refusal(model):
    lines = partition(model, "--for", "tensorrt", "--all").output.splitlines()
    assert lines[0] == "60.7% of 89 FLOPs (at batch=1) offloaded in 2 regions for tensorrt, 2 hand-overs"
    assert lines[6].startswith("refused (7 ops, 39.3% of FLOPs, 2 hand-overs): TensorRT has no layer for cumprod")
    assert lines[8].split() == ["cumprod", "5.6%", "1", "net.odd0", "net.py:3", "odd0"]
    report = json.loads(partition(model, "--for", "tensorrt", "--json").output)
    assert (report["accelerator"], report["handovers"]) == ("tensorrt", 2)
    assert [entry["handovers"] for entry in report["rejected"]] == [1, 0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--for", "abacus"], "no accelerator 'abacus'"), (["--for", "tensorrt", "--rules", "conservative"], "not both")],
)
def test_a_wrong_choice(model, options, message):
    result = partition(model, *options)
    assert result.exit_code == 2 and message in result.output


def test_json(model):
    report = json.loads(partition(model, "--json", "--rules", "permissive").output)
    assert report["offloaded_share"] == 54 / 89 and report["dropped"] == []
    assert [[op["op"] for op in region["ops"]] for region in report["regions"]] == [
        ["matmul"],
        ["matmul", "cumsum", "relu"],
    ]
    assert report["rejected"][0]["span"]["origins"][0]["location"]["line"] == 3


def test_regions_are_written_as_onnx_with_their_spans(model, tmp_path):
    folder = tmp_path / "out" / "regions"
    assert partition(model, "-o", folder).exit_code == 0
    assert sorted(path.name for path in folder.iterdir()) == ["tensorrt_0.onnx", "tensorrt_1.onnx"]
    onnx.checker.check_model(folder / "tensorrt_0.onnx", full_check=True)
    region = span.load(folder / "tensorrt_0.onnx")
    assert region.find("net.py:2")
    assert_matches(span.run(region, [sample(4, 3)]), [sample(4, 3) @ sample(3, 5)])


def test_the_whole_module_is_written_to_a_file(model, tmp_path):
    assert partition(model, "-o", tmp_path / "parts.span").exit_code == 0
    assert list(span.load(tmp_path / "parts.span").functions) == ["main", "tensorrt_0", "tensorrt_1"]


def test_a_file_is_not_a_folder(model, tmp_path):
    (taken := tmp_path / "notes").write_text("mine")
    result = partition(model, "-o", taken)
    assert result.exit_code == 2 and "cannot write the regions to the folder" in result.output
    assert taken.read_text() == "mine"
