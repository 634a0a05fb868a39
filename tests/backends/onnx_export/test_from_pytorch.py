import inspect
from pathlib import Path

import pytest

import span
from tests.support.matching import assert_matches, sample

pytest.importorskip("torch")
pytest.importorskip("onnxruntime")
import onnxruntime
import torch

from importers import from_onnx, from_pytorch
from tests.support.exporting import checked_export, op_types

IMAGE = torch.from_numpy(sample(2, 3, 7, 5))


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3)
        self.norm = torch.nn.BatchNorm2d(4)
        for statistic in (self.norm.running_mean, self.norm.running_var, self.norm.weight.data, self.norm.bias.data):
            statistic.uniform_(0.5, 2)

    def forward(self, x):
        x = self.conv(x)
        x = self.norm(x)
        return x.relu()


class SoftmaxThenFlip(torch.nn.Module):
    def forward(self, x):
        return torch.flip(torch.softmax(x, 1), [1])


def imported(model, traced):
    if traced:
        return from_pytorch(torch.jit.trace(model, IMAGE), [("x", IMAGE.shape)])[0]
    return from_pytorch(model, example_inputs=(IMAGE,))[0]


@pytest.mark.parametrize("traced", [False, True])
def test_a_fused_convolution_and_batch_norm_is_found_by_both_modules_and_lines(traced):
    block = Block().eval()
    model = checked_export(span.optimize(imported(block, traced)))
    assert op_types(model) == ["Conv", "Relu"]
    assert str(Path(__file__).parent).encode() not in model.SerializeToString()
    again, _ = from_onnx(model)
    (fused,) = (expr for expr in again.exprs() if isinstance(expr, span.Call) and expr.op.name == "conv")
    first = inspect.getsourcelines(Block.forward)[1] + 1
    for query in ("conv", "norm", f"test_from_pytorch.py:{first}", f"test_from_pytorch.py:{first + 1}"):
        assert [expr for expr in again.find(query) if isinstance(expr, span.Call)] == [fused]
    assert_matches(span.run(again, [IMAGE.numpy()]), [block(IMAGE).detach().numpy()])


def test_an_output_named_like_an_earlier_node():
    mod = imported(SoftmaxThenFlip(), traced=False).replace(output_names=["softmax"])
    model = checked_export(mod)
    assert model.graph.node[0].name == "softmax"
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert_matches(session.run(["softmax"], {"x": IMAGE.numpy()}), [SoftmaxThenFlip()(IMAGE).numpy()])
