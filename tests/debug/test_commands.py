import json

import pytest

import span
from span import ops
from tests.support.commands import span_command
from tests.support.debugging import conv_net, given, module, node


@pytest.fixture
def saved(tmp_path):
    def save(mod):
        span.save(mod, path := tmp_path / f"m{len(list(tmp_path.iterdir()))}.span")
        return path

    return save


def test_compare(saved):
    sound, faulty = saved(conv_net()), saved(conv_net(act1=ops.abs))
    assert span_command("compare", sound, sound, "--all").output.count("conv2") == 2
    report = json.loads(span_command("compare", sound, faulty, "--json", status=1).output)
    assert not report["ok"] and report["first_divergence"]["span"]["source_name"] == "act1"
    assert report["coverage"] == {"paired": 9, "nodes": 9}
    assert "give a second model" in span_command("compare", sound, status=2).output
    assert "different inputs" in span_command("compare", sound, saved(module(-given("x", (2,)))), status=2).output


def test_blame(saved):
    path = saved(conv_net())
    [match] = json.loads(span_command("blame", path, "net.py:12", "--json").output)["matches"]
    assert match["span"]["source_name"] == "act1" and "relu(" in match["text"]
    assert "did you mean\n  dense" in span_command("blame", path, "dnse", status=1).output


def test_profile(saved, tmp_path):
    output = span_command("profile", saved(conv_net()), "--by", "op", "--json", "-o", tmp_path / "t.json").output
    assert {row["name"]: row["parameter_bytes"] for row in json.loads(output)["rows"]}["conv"] == 4 * (135 + 230)
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]


@pytest.mark.parametrize("option", ["--precision", "--dtype"])
def test_numerics(saved, option):
    path = saved(module(node("big", given("x", (8,)) * 1e3 * 1e3)))
    assert span_command("numerics", path).output.startswith("ok")
    first = json.loads(span_command("numerics", path, option, "float16", "--json", status=1).output)["first"]
    assert (first["kind"], first["span"]["origins"][0]["node"]) == ("overflow", "big")


def test_a_model_s_names_stay_text(saved):
    name = "a\x1b[2Jb"
    sound, faulty = (saved(module(node(name, op(given("x", (8,)))))) for op in (ops.exp, ops.log))
    for arguments, status in (
        (["compare", sound, faulty, "--all"], 1),
        (["numerics", faulty, "--input", f"x={[-1] * 8}"], 1),
        (["profile", sound, "--by", "module"], 0),
        (["blame", sound, "net.py:1"], 0),
    ):
        output = span_command(*arguments, status=status).output
        assert "a\\u001b[2Jb" in output and "\x1b" not in output
