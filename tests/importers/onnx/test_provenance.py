import inspect
import warnings

import pytest

import span
from importers import from_onnx
from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.onnx_models import check_model, node_model, parse

STACK = """  File "/home/a/net.py", line 30, in forward
    return self.layer1(x)
  File "/home/a/blocks.py", line 12, in forward
    y = self.conv1(x)
  File "/env/lib/python3.12/site-packages/torch/nn/modules/conv.py", line 548, in forward
    return self._conv_forward(input, self.weight, self.bias)
"""


def origin_of(name="node", producer="", **metadata):
    model, _ = node_model("Relu", sample(2))
    model.producer_name, model.graph.node[0].name = producer, name
    for key, value in metadata.items():
        model.graph.node[0].metadata_props.add(key=f"pkg.torch.onnx.{key}", value=value)
    return from_onnx(model.SerializeToString())[0].find(name)[0].span.origins[0]


def test_the_dynamo_exporters_metadata():
    origin = origin_of(name_scopes="['', 'layer1', 'layer1.0', 'layer1.0.conv1', 'conv2d']", stack_trace=STACK)
    assert origin.scope == "layer1.0.conv1" and origin.location == ("/home/a/blocks.py", 12, "forward")
    assert [frame.line for frame in origin.frames] == [30, 12, 548]
    assert origin_of(name_scopes="['', 'relu']").scope == ""


@pytest.mark.parametrize(
    ("name", "producer", "scope"),
    [
        ("/layer1/layer1.0/downsample/downsample.0/Conv", "pytorch", "layer1.0.downsample.0"),
        ("/layers.0/conv/Conv", "pytorch", "layers.0.conv"),
        ("/features/features.1/features.1.0/Conv_quant", "onnx.quantize", "features.1.0"),
        ("/0/0.1/Relu", "pytorch", "0.1"),
        ("/Relu_1", "pytorch", ""),
        ("model/dense/Relu;model/dense/BiasAdd", "tf2onnx", "model.dense"),
        ("either/or", "", ""),
    ],
)
def test_a_scope_in_the_nodes_name(name, producer, scope):
    assert origin_of(name, producer).scope == scope


def test_origins_come_back_from_our_own_export():
    model = parse(
        """g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
            [fold] e = Exp(w)  [add] s = Add(x, e)  [same] t = Identity(s)  [act] y = Relu(t)
        }"""
    )
    for node in model.graph.node:
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(["", f"block.{node.name}", "n"]))
    model.graph.node[3].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=STACK)
    mod, _ = from_onnx(span.to_onnx(span.optimize(from_onnx(model)[0])))
    assert op_names(mod.find("blocks.py:12")) == ["relu"] and op_names(mod.find("block.same")) == ["add"]
    assert mod.find("block.fold")
    own, *earlier = mod.find("block.act")[0].span.origins
    assert not own.recovered and earlier and all(origin.recovered for origin in earlier)


@pytest.mark.conformance
@pytest.mark.parametrize("dynamo", [True, False])
def test_a_real_export_from_torch(tmp_path, dynamo):
    torch = pytest.importorskip("torch")

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = torch.nn.Linear(3, 3)

        def forward(self, x):
            return torch.tanh(self.fc(x))

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = torch.nn.Sequential(Block(), Block())

        def forward(self, x):
            return self.blocks(x).softmax(1).flip(1)

    net, x, path = Net().eval(), torch.tensor(sample(5, 3)), tmp_path / "net.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            net, (x,), path, dynamo=dynamo, verbose=not dynamo, input_names=["x"], output_names=["softmax"]
        )
    mod = check_model(path, {"x": x.numpy()}, [net(x).detach().numpy()])
    line = inspect.getsourcelines(Block.forward)[1] + 1
    assert op_names(mod.find("blocks.1"))[-1] == "tanh" and "tanh" not in op_names(mod.find("blocks.1.fc"))
    assert {expr.span.location.line for expr in mod.find("blocks.0") if isinstance(expr, span.Call)} == {line}
    assert op_names(mod.find(f"test_provenance.py:{line}")).count("tanh") == 2
