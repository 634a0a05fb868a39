"""Imports in several threads at once do not disturb each other."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
import torch

import span
from importers import from_onnx, from_pytorch
from tests.support.matching import assert_matches, sample


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def test_each_thread_gets_the_module_that_it_would_alone():
    def full_text(thread):
        body = " ".join(f"[t{thread}n{i}] v{i + 1} = Gemm<alpha = 2.0>(v{i}, v0, v0)" for i in range(200))
        text = f'<ir_version: 9, opset_import: ["": 17]> net (float[2,2] v0) => (float[2,2] v200) {{ {body} }}'
        return from_onnx(onnx.parser.parse_model(text))[0].astext(detail="full")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(full_text, range(4))) == list(map(full_text, range(4)))
    assert gc.isenabled()


def test_live_modules_are_exported_one_at_a_time():
    x = torch.from_numpy(sample(2, 3))
    nets = [torch.nn.Linear(3, width).eval().requires_grad_(False) for width in (1, 4, 5)]
    with ThreadPoolExecutor(3) as pool:
        mods = list(pool.map(lambda net: from_pytorch(net, example_inputs=(x,))[0], nets))
    assert_matches([span.run(mod, [x.numpy()])[0] for mod in mods], [net(x).numpy() for net in nets])
