"""Functions and commands as runtimes."""

import shlex
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest

import span
from span.errors import RefusalError
from span.runtimes.own import Command
from tests.support.commands import span_command
from tests.support.onnx_models import parse
from tests.support.runtimes import IMAGE, conv_file, device

pytest.importorskip("onnxruntime")


def spoiled(change):
    return lambda path, inputs: {name: change(value) for name, value in device(path, inputs).items()}


def python(code):
    return f"{shlex.quote(sys.executable)} -c {shlex.quote(code)} {{model}} {{inputs}} {{outputs}}"


def test_a_function_is_held_to_the_file(tmp_path):
    path = conv_file(tmp_path)
    assert span.compare(path, on=device).ok
    assert span.compare(path, on=spoiled(lambda value: value * 1.05)).status == "mismatch"


def test_a_stated_arithmetic_widens_the_bound_but_does_not_lift_it(tmp_path):
    path, half = conv_file(tmp_path), {"arithmetic": "float16"}
    noisy = spoiled(lambda x: x * np.random.default_rng(0).normal(1, 0.008, x.shape).astype(x.dtype))
    assert not span.compare(path, on=noisy).ok
    assert span.compare(path, on=noisy, on_options=half).ok
    assert not span.compare(path, on=spoiled(lambda value: value * 1.2), on_options=half).ok


def in_bfloat16(path, inputs, gain=1):
    """A device that rounds each node's result, and multiplies that of the node `sum2` by a gain."""
    model, values = onnx.load(path), dict(inputs)
    for node in model.graph.node:
        result = {"Add": np.add, "Sin": np.sin}[node.op_type](*(values[name] for name in node.input))
        result = result * np.float32(gain if node.name == "sum2" else 1)
        values[node.output[0]] = result.astype(ml_dtypes.bfloat16).astype("float32")
    return {output.name: values[output.name] for output in model.graph.output}


def test_narrowing_that_builds_up_is_a_mismatch_for_which_no_node_is_blamed():
    # Each turn doubles an error, on average, so that float32 stays close and bfloat16 does not.
    turn = "[twice{0}] d{0} = Add(t{0}, t{0})  [sum{0}] s{0} = Add(d{0}, d{0})  [wave{0}] t{1} = Sin(s{0})"
    body = " ".join(turn.format(at, at + 1) for at in range(5))
    model = parse(f"g (float[256] t0) => (float[256] t5) {{ {body} }}")
    options = {"arithmetic": "bfloat16"}
    sound, wrong = (span.compare(model, on=in_bfloat16, on_options={**options, "gain": gain}) for gain in (1, 3))
    assert sound.status == "mismatch" and not sound.faults and "rounding explains" in str(sound)
    assert wrong.first_divergence.span.source_name == "sum2"


def test_a_function_gets_fixed_inputs_and_options_and_cannot_spoil_ours():
    def doubling(path, inputs, factor):
        assert (inputs["k"].tolist(), inputs["k"].dtype, factor) == ([2, 2, 2], np.float32, "7")
        outputs = device(path, inputs)
        inputs["x"][:] = 0
        return outputs

    model = parse("g (float[3] x, float[3] k) => (float[3] y) { y = Mul(x, k) }")
    assert span.compare(model, on=doubling, on_options={"factor": "7"}, constants={"k": 2}).ok


def test_a_function_that_fails_is_a_finding_and_one_that_is_misused_is_an_error(tmp_path):
    path = conv_file(tmp_path)
    report = span.compare(path, on=lambda path, inputs: sys.exit("no device is attached"))
    assert report.status == "mismatch"
    assert "no device is attached" in str(report)
    with pytest.raises(span.UsageError, match="dict of the outputs"):
        span.compare(path, on=lambda path, inputs: [1])
    with pytest.raises(span.UsageError, match="gives 'out', and the model's outputs are 'y'"):
        span.compare(path, on=lambda path, inputs: {"out": 1})
    with pytest.raises(span.UsageError, match="cannot be called"):
        span.compare(path, on=device, on_options={"speed": 1})


def test_numerics_finds_a_nan_that_only_the_runtime_makes(tmp_path):
    mod = span.load(conv_file(tmp_path))
    assert span.check_numerics(mod, IMAGE, on=device).ok
    report = span.check_numerics(mod, IMAGE, on=spoiled(lambda value: value * np.nan))
    assert report.first.kind == "nan"
    assert "y has 288 NaNs, where the file means 0" in report.first.message


def test_a_command_runs_without_a_shell(tmp_path):
    path = tmp_path / "a b; $(c) {inputs}.onnx"
    onnx.save(parse("g (float[3] file) => (float[3] y) { y = Neg(file) }"), path)
    code = "import sys, numpy as n; open(sys.argv[1]); n.savez(sys.argv[3], y=-n.load(sys.argv[2])['file'])"
    assert span_command("compare", path, "--command", python(code)).output.startswith("ok")
    assert "only one" in span_command("run", path, "--command", python(code), "--on", "litert", status=2).output


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import sys; sys.exit('out of memory')", "failed with exit status 1: out of memory"),
        ("import os; os.kill(os.getpid(), 9)", r"crashed \(Killed"),
        ("pass", "wrote no outputs"),
        ("import sys; open(sys.argv[3], 'w').write('PK')", "not a .npz file"),
    ],
)
def test_a_command_that_fails(code, message):
    with pytest.raises(RefusalError, match=message):
        Command(python(code))("model.onnx", IMAGE)


def test_a_command_that_hangs_or_cannot_start():
    with pytest.raises(RefusalError, match="hangs"):
        Command(python("import time; time.sleep(600)"))("model.onnx", IMAGE, timeout="0.1")
    with pytest.raises(span.UsageError, match="cannot start"):
        Command("./absent {outputs}")("model.onnx", IMAGE)
    with pytest.raises(span.UsageError, match="where its outputs go"):
        Command("run {model}")
    with pytest.raises(span.UsageError, match="no closing quotation"):
        Command("run '{outputs}")
