import pytest

import span
from span import ops
from span.boundary.format import SourceNames
from span.debug.blame import blame
from tests.support.debugging import given, module, node

NODES = ["/stem/Conv", "/layer1/layer1.0/Resize", "input", "head/Add_3"]
SOURCE = SourceNames(dict(enumerate(NODES)), {"features": "/stem/Conv", "onnx::Add_17": "/layer1/layer1.0/Resize"})


@pytest.fixture(scope="module")
def mod():
    x = given("x", (2,))
    for line, (name, scope) in enumerate(zip(NODES, ["stem", "layer1.0", "layer1.1", "head"], strict=True), 40):
        x = node(name, ops.exp(x), line, scope)
    return module(x, names=["logits"])


def found(mod, query, source=SOURCE):
    return [expr.span.source_name for expr in blame(mod, query, source).exprs]


@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        ("layer1", [1, 2]),
        ("net.py:43", [3]),
        ("'/stem/Conv'", [0]),
        ("features", [0]),
        ("features_nchwc", [0]),
        ("logits", [3]),
        ("head/Add_3:0", [3]),
        (
            "[ONNXRuntimeError] : 1 : FAIL : Non-zero status code returned while running Resize node. "
            "Name:'/layer1/layer1.0/Resize' Status Message: the input tensor cannot be resized",
            [1],
        ),
        ("Could not find an implementation for Conv(11) node with name '/stem/Conv'", [0]),
        ("Node (head/Add_3) Op (Add) [ShapeInferenceError] Incompatible dimensions of input", [3]),
        ('[TRT] ModelImporter.cpp:773: While parsing node number 1 [Resize -> "onnx::Add_17"]:', [1]),
        ("In node 3 (importAdd): UNSUPPORTED_NODE: Assertion failed on input", [3]),
        ("Could not find any implementation for node {ForeignNode[/stem/Conv...head/Add_3]}.", [0, 3]),
        ("Error Code 4: Internal Error (/stem/Conv + PWN(head/Add_3): input has the wrong rank)", [0, 3]),
        ('Traceback:\n  File "/home/me/net.py", line 41, in forward\nRuntimeError: bad input', [1]),
        ("the input is wrong somewhere", []),
    ],
)
def test_queries(mod, query, numbers):
    assert found(mod, query) == [NODES[number] for number in numbers]


def test_litert_s_node_numbers_and_tensor_names():
    x = given("x", (2,))
    names = [f"location: {index}, output_name: t{index}" for index in (1, 12)]
    for name in names:
        x = span.set_span(ops.exp(x), span.Origin("tflite", name))
    assert found(module(x), "reshape.cc:85 (3 != 4) Node number 1 (RESHAPE) failed to prepare.", None) == names[:1]
    assert found(module(x), "t12", None) == names[1:]


@pytest.mark.parametrize(
    ("query", "nearest"),
    [
        ("layr1.0", "layer1.0"),
        ("resize", "/layer1/layer1.0/Resize"),
        ("net.py:50", "net.py:43"),
        ("featurs", "features"),
    ],
)
def test_a_near_miss_gets_suggestions(mod, query, nearest):
    report = blame(mod, query, SOURCE)
    assert not report.exprs and report.suggestions[0] == nearest
