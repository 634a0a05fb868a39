import onnx
import pytest

import span
from span.errors import UsageError
from span.partition import Accelerator, Answer, Refusal, Tool, partition_for, register_accelerator
from span.partition.accelerators import ACCELERATORS
from tests.support.matching import sample
from tests.support.partitioning import check_partition

MODEL = """
<ir_version: 10, opset_import: ["": 20]>
net (float[2, 3] x, float[3, 3] w) => (float[2, 3] y) {
    [first] a = MatMul(x, w)
    [odd] b = Gemm<alpha=2.0>(a, w, a)
    [same] c = Identity(b)
    [last] y = Relu(c)
}
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(ACCELERATORS, "_added", {})
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def test_a_registered_table_is_known_by_its_name(path):
    register_accelerator("my-npu", Accelerator("npu", {"matmul": []}))
    for model in (path, str(path), span.load(path)):
        partition = partition_for(model, "my-npu")
        assert partition.accelerator == "my-npu" and partition.rejected[-1].span.source_name == "last"
    with pytest.raises(UsageError, match="already registered"):
        register_accelerator("tensorrt", Accelerator("npu", {}))
    with pytest.raises(UsageError, match="expected an Accelerator or a Tool"):
        register_accelerator("other", print)


def test_a_tool_refuses_whole_nodes(path):
    def ask(source):
        assert source.path == path
        nodes = [("odd", "Gemm"), ("same", "Identity"), ("elsewhere", "Abs")]
        return Answer([Refusal(*node, "no") for node in nodes], ["A note."], {"cycles": 7})

    register_accelerator("my-tool", Tool(ask, ["onnx"]))
    mod = span.load(path)
    partition = partition_for(mod, "my-tool")
    assert [(entry.span.source_name, entry.op, entry.handovers) for entry in partition.rejected] == [
        ("odd", "Gemm", 2),
        ("same", "Identity", 0),
        ("elsewhere", "Abs", 0),
    ]
    assert (partition.rejected[0].flops, partition.region_flops) == (36 + 6 + 6, [36, 6])
    assert str(partition).endswith("A note.") and partition.details == {"cycles": 7}
    check_partition(mod, partition, {"x": sample(2, 3), "w": sample(3, 3)})


def test_a_tool_needs_a_file_of_its_format_and_spans(path):
    register_accelerator("for-onnx", Tool(print, ["onnx"]))
    register_accelerator("for-tflite", Tool(print, ["tflite"]))
    with pytest.raises(UsageError, match="this module has none"):
        partition_for(span.optimize(span.load(path)).replace(), "for-onnx")
    with pytest.raises(UsageError, match="takes tflite models, and this one is onnx"):
        partition_for(path, "for-tflite")
    with pytest.raises(UsageError, match="with its spans"):
        partition_for(span.load(path, spans=False), "for-onnx")
