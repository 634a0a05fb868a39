import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import span
from benchmarks.runtime_faults.files import Spoiling, opened
from tests.support import tflite_building as tfl
from tests.support.commands import span_command
from tests.support.faulty_runtimes import INPUTS, faulty, residual_onnx, residual_tflite
from tests.support.onnx_models import parse

ROOT = Path(__file__).parents[3]


def saved(small, folder):
    paths = {path.stem: path for path in small.save(folder)}
    return paths["model"], dict(np.load(paths["inputs"])), dict(np.load(paths["expected"]))


def reproduce(folder, *arguments):
    assert "span" not in (folder / "reproduce.py").read_text().replace(str(ROOT), "").replace(sys.executable, "")
    command = [sys.executable, folder / "reproduce.py", *arguments]
    return subprocess.run(command, cwd=folder.parent, capture_output=True, text=True)


@pytest.mark.parametrize("build", [residual_onnx, residual_tflite])
@pytest.mark.parametrize("random_weights", [False, True])
def test_the_saved_model_still_fails_and_its_expected_outputs_are_right(tmp_path, build, random_weights):
    path = build(tmp_path)
    runtime = faulty(path, "gain", "p3", "q3")
    small = span.reduce(path, on=runtime, inputs=INPUTS, random_weights=random_weights)
    model, inputs, expected = saved(small, tmp_path / "bug")
    assert [node.outputs for node in opened(model).nodes] == [["p3"], ["q3"]]
    assert (len(small.spans), small.only_when_fused, small.has_random_weights) == (2, True, random_weights)
    np.testing.assert_allclose(opened(model).run(inputs)["q3"], expected["q3"], atol=1e-5)
    np.testing.assert_allclose(runtime(model, inputs)["q3"], 1.1 * expected["q3"], atol=1e-5)
    weight = np.random.default_rng(3).normal(0, 0.1, (8, 8)).astype("f")
    assert (weight[0].tobytes() in model.read_bytes()) != random_weights


def test_weights_that_the_failure_needs_are_kept_with_a_warning(tmp_path):
    path = residual_onnx(tmp_path)
    weight = onnx.load(path).graph.initializer[2].raw_data

    def runtime(file, inputs):
        return opened(file).run(
            inputs, Spoiling("p2", "Mul", np.float32(2)) if weight in Path(file).read_bytes() else None
        )

    small = span.reduce(path, on=runtime, random_weights=True)
    assert not small.has_random_weights
    assert "OWN WEIGHTS" in str(small)


def test_a_real_refusal_is_reduced_and_its_script_shows_it(tmp_path):
    text = "[a] p = Abs(x) [b] q = Cast<to = 11>(p) [bad] r = Tan(q) [c] s = Neg(r) [d] y = Cast<to = 1>(s)"
    onnx.save(parse(f"g (float[3] x) => (float[3] y) {{ {text} }}"), tmp_path / "m.onnx")
    report = json.loads(span_command("reduce", tmp_path / "m.onnx", "-o", tmp_path / "bug", "--json").output)
    assert [one["source_name"] for one in report["spans"]] == ["bad"]
    assert list(onnx.load(tmp_path / "bug/model.onnx").graph.node) == [onnx.load(tmp_path / "m.onnx").graph.node[2]]
    done = reproduce(tmp_path / "bug")
    assert done.returncode == 1
    assert "Could not find an implementation for Tan" in done.stderr


@pytest.mark.conformance
def test_litert_loses_a_nan_in_its_delegate_and_the_script_shows_it(tmp_path):
    x = tfl.feed(np.float32([[1, np.nan, 2, 3]]), name="x")
    for name in ("NEG", "EXP", "NEG"):
        x = tfl.apply(name, x, out=tfl.Tensor(shape=(1, 4), name=f"{name}_of_{x.name}"))
    (tmp_path / "m.tflite").write_bytes(tfl.build([x]))
    inputs = {"x": np.float32([[1, np.nan, 2, 3]])}
    if np.isnan(opened(tmp_path / "m.tflite").run(inputs)[x.name]).any():
        pytest.skip("this XNNPACK keeps the NaN")
    small = span.reduce(tmp_path / "m.tflite", inputs=inputs)
    assert ([one.origins[0].op_type for one in small.spans], small.cure) == (["EXP"], {"delegate": "none"})
    small.save(tmp_path / "bug")
    done = reproduce(tmp_path / "bug")
    assert (done.returncode, "WRONG" in done.stdout) == (1, True)


@pytest.mark.conformance
@pytest.mark.skipif(os.name != "posix", reason="needs sh")
@pytest.mark.parametrize(("failure", "message"), [("kill -SEGV $$", "crashed"), ("exec sleep 60", "hangs")])
def test_a_crash_or_a_hang_of_a_command_is_reduced(tmp_path, failure, message):
    onnx.save(parse("g (float[3] x) => (float[3] y) { p = Abs(x) q = Cosh(p) y = Neg(q) }"), tmp_path / "m.onnx")
    # Only the failure is judged, so any arrays will do for the parts that pass.
    np.savez(tmp_path / "any.npz", **dict.fromkeys("pqy", np.zeros(3, "f")))
    (tmp_path / "device.sh").write_text(f'if grep -q Cosh "$1"; then {failure}; fi; cp "$3" "$2"')
    command = shlex.join(["sh", str(tmp_path / "device.sh"), "{model}", "{outputs}", str(tmp_path / "any.npz")])
    arguments = "--command", command, "--on-option", "timeout=1", "-o", tmp_path / "bug"
    output = span_command("reduce", tmp_path / "m.onnx", *arguments).output
    assert ("reduced 3 nodes to 1" in output, "(Cosh)" in output, message in output) == (True, True, True)
    if message == "crashed":
        assert "SIGSEGV" in reproduce(tmp_path / "bug").stderr


def test_the_script_takes_a_function_by_name_and_passes_once_that_is_mended(tmp_path):
    path = residual_onnx(tmp_path)
    span.reduce(path, on=faulty(path, "gain", "q3"), inputs=INPUTS).save(tmp_path / "bug")
    lines = ["import numpy as np", "def wrong(path, x): return {'q3': 1.1 * np.tanh(x['p3'])}"]
    (tmp_path / "board.py").write_text("\n".join([*lines, "def right(path, x): return {'q3': np.tanh(x['p3'])}"]))
    statuses = [reproduce(tmp_path / "bug", *name).returncode for name in ([], ["board:wrong"], ["board:right"])]
    assert statuses == [2, 1, 0]


def test_saving_replaces_an_earlier_reduction_and_nothing_else(tmp_path):
    path = residual_onnx(tmp_path).rename(tmp_path / "model.onnx")
    small, before = span.reduce(path, on=faulty(path, "nan", "q3")), path.read_bytes()
    assert small.save(tmp_path / "bug") == small.save(tmp_path / "bug")
    with pytest.raises(span.UsageError, match=r"model\.onnx would be lost"):
        small.save(tmp_path)
    assert (sorted(os.listdir(tmp_path)), path.read_bytes()) == (["bug", "model.onnx"], before)


def test_a_sound_model_or_one_without_a_file_cannot_be_reduced(tmp_path):
    path = residual_onnx(tmp_path)
    assert "nothing to reduce" in span_command("reduce", path, "-o", tmp_path / "bug", status=2).output
    assert not (tmp_path / "bug").exists()
    with pytest.raises(span.UsageError, match="this module has none"):
        span.reduce(span.optimize(span.load(path)), on="onnxruntime")
