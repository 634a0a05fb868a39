import copy
import pickle

import pytest

import span
from span import Frame, Origin, Span
from span.ir.spans import is_library_file


@pytest.mark.parametrize(
    "file",
    [
        "/opt/env/lib/python3.11/site-packages/torch/nn/modules/conv.py",
        "C:\\Python\\Lib\\site-packages\\keras\\src\\layers\\layer.py",
        "/usr/lib/python3/dist-packages/tensorflow/python/ops/nn_ops.py",
        "/src/pytorch/torch/nn/functional.py",
        "/opt/env/lib/python3.11/site-packages/flax/linen/linear.py",
        "/src/jax/jax/_src/numpy/lax_numpy.py",
        "/usr/lib/python3.11/contextlib.py",
        "<eval_with_key>.3",
        span.__file__,
    ],
)
def test_framework_files_are_not_the_models_own(file):
    assert is_library_file(file)


@pytest.mark.parametrize(
    "file",
    [
        "model.py",
        "/home/me/torch/model.py",
        "/home/me/tensorflow/models/net.py",
        "/home/me/span/net.py",
        "/home/me/jax/net.py",
        "/opt/env/lib/python3.11/site-packages/transformers/models/bert/modeling_bert.py",
        "/opt/env/lib/python3.11/site-packages/torchvision/models/resnet.py",
        "<stdin>",
    ],
)
def test_other_files_are(file):
    assert not is_library_file(file)


def test_the_location_is_the_innermost_frame_of_the_model():
    inside_torch = Frame("/env/site-packages/torch/nn/modules/linear.py", 125, "forward")
    frames = (Frame("net.py", 40, "forward"), Frame("block.py", 12, "forward"), inside_torch)
    assert Origin("pytorch", "fc", frames=frames).location == frames[1]
    assert Origin("pytorch", "fc", frames=(inside_torch,)).location is None


def test_a_long_chain_of_fusions_shares_its_origins():
    origins = [Origin("onnx", f"n{index}") for index in range(20_000)]
    fused = Span("n0", origins[:1])
    for origin in origins[1:]:
        fused = Span(origin.node, [origin, fused, fused])
    assert fused.origins == tuple(reversed(origins))


def test_a_frame_with_columns_is_still_a_tuple_of_three():
    frame = Frame("net.py", 3, "f", columns=(4, 9))
    file, line, function = frame
    assert frame == (file, line, function) == Frame("net.py", 3, "f")
    assert Frame("net.py", 3).columns is None
    for same in (frame._replace(file="other.py"), pickle.loads(pickle.dumps(frame)), copy.deepcopy(frame)):
        assert (type(same), same.columns) == (Frame, (4, 9))


@pytest.mark.parametrize("columns", [(-1, 3), (4, 3), (1,), ("1", 2), 3])
def test_columns_are_a_start_and_an_end(columns):
    with pytest.raises(span.UsageError, match="columns"):
        Frame("net.py", 3, columns=columns)


@pytest.mark.parametrize(
    ("line", "columns", "underline"),
    [
        ("    y = relu(x) + 1", (8, 15), "    ^^^^^^^"),
        ("\té = relu(x)", (6, 13), "    ^^^^^^^"),
        ("    y = relu(", (8, None), "    ^^^^^"),
        ("    y = 1", (8, 15), ""),
        ("    y = relu(x)", None, ""),
        ("    y = relu('\x1b')", (8, 17), ""),
    ],
)
def test_the_underline_stands_below_the_expression(line, columns, underline, tmp_path):
    (tmp_path / "net.py").write_text(f"def f(x):\n{line}\n", encoding="utf-8")
    assert Frame(str(tmp_path / "net.py"), 2, columns=columns).underline == underline
