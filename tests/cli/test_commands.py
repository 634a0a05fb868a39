import json
import os
import pty
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import span
from tests.support.commands import span_command

SPAN = [sys.executable, "-m", "span"]


def save_model(path, body, signature="(float[N,3] x, float[3] shift) => (float[N,3] y)"):
    text = f'<ir_version: 9, opset_import: ["": 17, "my": 1]> model {signature} {{ {body} }}'
    path.write_bytes(onnx.parser.parse_model(text).SerializeToString())
    return path


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "mod\u00e8le final.bin", "[move] moved = Sub(x, shift) [act] y = Relu(moved)")


@pytest.fixture
def exotic(tmp_path):
    body = "[first] a = my.Warp(x) [second] b = my.Warp(a) [third] y = my.Corr(b, shift)"
    return save_model(tmp_path / "exotic.onnx", body)


def test_show_is_plain_in_a_pipe_whatever_the_file_is_called(model):
    assert span_command("show", model).stdout == f"{span.load(model)}\n"
    assert "/*" not in span_command("show", model, "--no-spans").stdout


def test_show_is_coloured_on_a_terminal(model):
    reader, writer = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    subprocess.run([*SPAN, "show", model], stdout=writer, env=environment, check=True)
    assert b"\x1b[32m/* act */\x1b[0m" in os.read(reader, 1 << 16)
    os.close(reader)
    os.close(writer)


def test_importer_options_reach_the_importer(model):
    text = span_command("show", model, "--shape", "x=5x3", "--constant", "shift=[1, 2, 3]", "--output", "moved").stdout
    assert text.split("\n")[:2] == [
        "def @main(%x: Tensor[(5, 3), float32]) -> Tensor[(5, 3), float32] {",
        "  subtract(%x, [1.0, 2.0, 3.0]) /* move */",
    ]


def test_check_lists_every_unsupported_op_with_status_1(exotic, model):
    assert span_command("check", exotic, status=1).stdout.split("\n")[:3] == [
        "error: 2 operators in exotic.onnx are not supported",
        "  my::Warp   2 nodes   first",
        "  my::Corr   1 node    third",
    ]
    report = json.loads(span_command("check", exotic, "--json", status=1).stdout)
    assert [entry["origin"]["node"] for entry in report["unsupported"]] == ["first", "second", "third"]
    assert json.loads(span_command("check", model, "--json").stdout)["outputs"] == {"y": "Tensor[(N, 3), float32]"}
    assert span_command("check", model).stdout.startswith("ok:")


def test_a_plugin_supplies_converters(exotic, tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text(
        "import span\n"
        "custom_convert_map = {'my::Warp': lambda i, a: span.ops.exp(i[0]), 'my::Corr': lambda i, a: i[0] * i[1]}\n"
    )
    assert "multiply(%1, %shift) /* third */" in span_command("show", exotic, "--plugin", plugin).stdout
    plugin.write_text("converters = {}\n")
    assert "must define a dict" in span_command("show", exotic, "--plugin", plugin, status=2).stderr
    assert "FileNotFoundError" in span_command("show", exotic, "--plugin", tmp_path / "none.py", status=2).stderr


def test_run_takes_given_inputs_and_saves_the_outputs(model, tmp_path):
    np.save(tmp_path / "x.npy", np.array([[1, 2, 3]], "float32"))
    given = ["--input", f"x={tmp_path / 'x.npy'}", "--input", "shift=2,2,2"]
    span_command("run", model, *given, "-o", tmp_path / "out.npz")
    span_command("run", model, *given, "-o", tmp_path / "out.npy")
    assert np.load(tmp_path / "out.npz")["y"].tolist() == np.load(tmp_path / "out.npy").tolist() == [[0, 0, 1]]


def test_run_takes_a_picture_and_says_what_it_applied(tmp_path):
    model = save_model(tmp_path / "m.onnx", "y = Identity(x)", "(float[N,3,2,2] x) => (float[N,3,2,2] y)")
    Image.new("RGB", (4, 4), (10, 20, 30)).save(picture := tmp_path / "a=b.png")
    options = ["--input", picture, "--scale", "1/10", "--mean", "0,1,2", "--std", "0.5", "-o", tmp_path / "y.npy"]
    assert "x: a picture in RGB, resized to 2x2, scaled by 0.1, less" in span_command("run", model, *options).stdout
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.full((1, 3, 2, 2), 2.0))


def test_a_given_input_supplies_the_shape_that_a_model_lacks(tmp_path):
    model = save_model(tmp_path / "m.onnx", "y = Neg(x)", "(float[] x) => (float[] y)")
    np.save(tmp_path / "x.npy", np.ones((2, 5)))
    for given in (tmp_path / "x.npy", f"x={tmp_path / 'x.npy'}"):
        assert json.loads(span_command("run", model, "--input", given, "--json").stdout)["outputs"][0]["shape"] == [
            2,
            5,
        ]


def test_run_seeds_the_inputs_that_are_not_given(model):
    first, again, other = (span_command("run", model, "--json", "--seed", seed).stdout for seed in (1, 1, 2))
    assert first == again != other
    assert json.loads(first)["outputs"][0]["shape"] == [1, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--input", "z=1"], "got one named 'z'"),
        (["--input", "shift=1,2"], "expected shape (3,), got (2,)"),
        (["--input", "x=absent.npy"], "cannot open absent.npy"),
        (["--input", "x=~nobody-at-all/x.npy"], "cannot open"),
        (["--input", r"x=b'\xff'"], "not UTF-8"),
        (["--input", "x"], "--input takes a .npy"),
        (["--mean", "red"], "--mean takes numbers"),
        (["--shape", "x=999999999999999999,3"], "too large"),
        (["-o", "/"], "cannot write"),
        (["--shape", "1,3"], "--shape takes a name and a value"),
        (["--shape", "x=1;3"], "is not a shape"),
        (["--shape", "z=1,3"], "shape names 'z'"),
        (["--dtype", "x=floot"], "is not a dtype"),
        (["--target", "fpga"], "no target 'fpga'"),
        (["-o", "/dev/full"], "No space left on device"),
        (["-o", "no/such/folder/out.npz"], "cannot write"),
    ],
)
def test_bad_usage_ends_with_status_2(model, arguments, message):
    assert message in span_command("run", model, *arguments, status=2).stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>", "is a web page"),
        (b'\x02\0\0\0\0\0\0\0{"w": 1}', "weights without a graph"),
        (b"GGUF\x03\0\0\0", "weights without a graph"),
        (b"PK\x03\x04" + bytes(40), "cut off"),
        (b"just some notes", "is not an ONNX, TFLite"),
    ],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    assert message in span_command("show", tmp_path / "model.onnx", status=2).stderr


def test_a_missing_file_an_empty_folder_and_a_cut_off_download(tmp_path, model):
    assert "No such file" in span_command("show", tmp_path / "absent.onnx", status=2).stderr
    assert "no saved_model.pb" in span_command("show", tmp_path, status=2).stderr
    model.write_bytes(model.read_bytes()[:60])
    assert "cut off" in span_command("show", model, status=2).stderr


@pytest.fixture
def long_model(tmp_path):
    body = " ".join(f"v{index + 1} = Neg(v{index})" for index in range(5000))
    return save_model(tmp_path / "long.onnx", body, "(float[3] v0) => (float[3] v5000)")


@pytest.mark.parametrize(("interrupt", "status"), [(False, 0), (True, 130)], ids=["closed pipe", "Ctrl-C"])
def test_a_closed_pipe_and_ctrl_c_end_quietly(long_model, interrupt, status):
    def listen_for_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "preexec_fn": listen_for_ctrl_c}
    with subprocess.Popen([*SPAN, "show", long_model], **pipes) as process:
        assert process.stdout.readline().startswith(b"def @main")
        if interrupt:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", status)


def test_a_full_disk_on_standard_output(model):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*SPAN, "show", model], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: cannot write the output: No space left on device\n")


def test_version_and_completion():
    assert span.__version__ in span_command("--version").stdout
    environment = {**os.environ, "_SPAN_COMPLETE": "bash_complete", "COMP_WORDS": "span sh", "COMP_CWORD": "1"}
    assert subprocess.run(SPAN, env=environment, capture_output=True, text=True).stdout == "plain,show\n"
