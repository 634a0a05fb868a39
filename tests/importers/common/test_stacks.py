"""A frame that only forwards its arguments is never the location."""

import functools
import inspect

import onnx
import pytest

import span
from importers import from_onnx, from_tensorflow
from importers.common.stacks import only_forwards, parse_traceback

TRACE = """\
  File "/elsewhere/net.py", line 7, in forward
    return self.rotate(x)
  File "/elsewhere/bare.py", line 2, in run
  File "/elsewhere/decorators.py", line 30, in wrapper
    return func(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^
"""


@pytest.mark.parametrize(
    "code",
    [
        "return func(*args, **kwargs)",
        "output = func(self, *args, **kwargs)",
        "return f(*a, **kw)  # timed",
        "return fn(*args)",
        "return super().__call__(*args, **kwargs)",
        "return self._wrapped(*args, **kwds)",
        "return forward(module, x, *args, flag=flag, **kwargs)",
    ],
)
def test_lines_that_only_forward(code):
    assert only_forwards(code)


@pytest.mark.parametrize(
    "code",
    [
        "return x.view(*shape)",
        "return x.permute(*args)",
        "y = torch.zeros(*size, **options)",
        "x = layer(x, *args)",
        "x = layer(x, *args, **kwargs)",
        "return self.attention(x, mask=mask, **kwargs)",
        "return func(*args, **kwargs) + 1",
        "return func(x * 2, *args, **kwargs)",
        "return func(x*args, **kwargs)",
        "return func(x + 1, *args, **kwargs)",
        "return func(x)",
    ],
)
def test_lines_that_do_work(code):
    assert not only_forwards(code)


def test_a_recorded_text_is_enough_without_the_file():
    assert [frame.basename for frame in parse_traceback(TRACE)] == ["net.py", "bare.py"]


def test_an_onnx_stack_trace_keeps_its_location_when_saved(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] y) {y = Neg(x)}'
    )
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=TRACE)
    mod, _ = from_onnx(model)
    span.save(mod, tmp_path / "m.span")
    for again in (mod, span.load(tmp_path / "m.span"), span.parse(str(mod)), from_onnx(span.to_onnx(mod))[0]):
        assert str(again.main.body.span.location) == "bare.py:2"


def logged(func):
    @functools.wraps(func)
    def wrapper(*args, **kwargs):
        return func(*args, **kwargs)

    return wrapper


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_stacks.py:{first + next(at for at, line in enumerate(lines) if text in line)}"


@pytest.mark.parametrize("reader", ["traced", "loaded", "exported", "archive"])
def test_a_decorated_torch_function_is_at_its_callers_line(reader):
    import torch

    from tests.support.pytorch_checks import check

    squash = logged(torch.tanh)

    class Net(torch.nn.Module):
        def forward(self, x):
            return squash(x)

    mod = check(Net().eval(), torch.ones(2), readers=[reader])
    assert str(mod.main.body.span.location) == line_of(Net.forward, "squash")


def test_a_decorated_tensorflow_function_is_at_its_callers_line():
    import tensorflow as tf

    squash = logged(tf.tanh)

    def net(x):
        return squash(x)

    mod, _ = from_tensorflow(tf.function(net, autograph=False).get_concrete_function(tf.TensorSpec([2])))
    assert str(mod.main.body.span.location) == line_of(net, "squash(")
