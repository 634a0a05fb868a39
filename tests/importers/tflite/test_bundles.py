"""MediaPipe's .task bundles."""

import io
import zipfile

import numpy as np
import pytest

import span
from importers import from_tflite
from span.formats import source_of
from span.runtimes.table import start_session
from tests.support.commands import span_command
from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.tflite_building import Graph, apply, build, feed

X = sample(2, 3)


def model(op_type):
    return build(apply(op_type, feed(X)))


def bundle(members, compression=zipfile.ZIP_STORED, padding=b"\0\0"):
    file = io.BytesIO(padding)
    file.seek(len(padding))
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.fixture(params=[zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED], ids=["stored", "deflated"])
def path(request, tmp_path):
    hands = bundle({"detector.tflite": model("NEG"), "landmarks.tflite": model("TANH")}, request.param)
    members = {"hands.task": hands, "detector.tflite": model("ABS"), "labels.txt": b"left\nright\n"}
    (tmp_path / "gestures.task").write_bytes(bundle(members, request.param))
    return tmp_path / "gestures.task"


@pytest.mark.parametrize(
    ("signature", "op"),
    [("detector.tflite", "abs"), ("hands.task/detector.tflite", "negative"), ("landmarks.tflite", "tanh")],
)
def test_the_signature_picks_a_member(path, signature, op):
    assert op_names(span.load(path, signature=signature)) == [op]
    assert op_names(from_tflite(path.read_bytes(), signature=signature)[0]) == [op]


@pytest.mark.parametrize("signature", [None, "labels.txt", "hands.task"])
def test_otherwise_the_models_are_listed(path, signature):
    with pytest.raises(span.SpanError, match="--signature") as raised:
        span.load(path, signature=signature)
    listed = [line.strip() for line in str(raised.value).splitlines()[1:]]
    assert listed == ["hands.task/detector.tflite", "hands.task/landmarks.tflite", "detector.tflite"]


def test_a_member_is_compared_and_run_on_litert(path):
    span_command("compare", path, "--signature", "landmarks.tflite")

    mod = span.load(path, signature="landmarks.tflite")
    (result,) = start_session("litert", source_of(mod), {})(dict.fromkeys(mod.inputs, X)).outputs.values()
    np.testing.assert_allclose(result, np.tanh(X), atol=1e-6)


def test_a_members_own_signature(tmp_path):
    first, second = Graph([apply("NEG", feed(X))]), Graph([apply("TANH", feed(X))])
    content = build(first, [("prefill", first, ["x"], ["y"]), ("decode", second, ["x"], ["y"])])
    (tmp_path / "llm.bin").write_bytes(bundle({"TF_LITE_PREFILL_DECODE": content, "TOKENIZER_MODEL": b"pieces"}))
    for signature, op in ((None, "negative"), ("decode", "tanh"), ("TF_LITE_PREFILL_DECODE:decode", "tanh")):
        assert op_names(span.load(tmp_path / "llm.bin", signature=signature)) == [op]


def test_a_model_with_an_archive_of_labels_at_its_end_is_no_bundle():
    assert op_names(from_tflite(model("NEG") + bundle({"labels.txt": b"cat"}))[0]) == ["negative"]


def nested(depth):
    return bundle({"inner.task": nested(depth - 1)} if depth else {"m.tflite": model("NEG")})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bundle({"m.tflite": model("NEG")})[:-30], "cannot be read as a MediaPipe bundle"),
        (lambda: bundle({"m.tflite": model("NEG")[:40]}), "m.tflite in bad.task is damaged"),
        (lambda: bundle({"labels.txt": b"cat"}), "holds no TFLite model"),
        (lambda: bundle({"m.tflite": model("NEG")}, zipfile.ZIP_BZIP2), "another method"),
        (lambda: bundle({"m.tflite": model("NEG") + bytes(2**24)}, zipfile.ZIP_DEFLATED), "would expand"),
        (lambda: bundle({f"{number}.txt": b"" for number in range(1001)}), "over 1000 members"),
        (lambda: nested(5), "nested over 4 deep"),
    ],
)
def test_limits_and_damage(tmp_path, make, message):
    (tmp_path / "bad.task").write_bytes(make())
    with pytest.raises(span.InvalidModelError, match=message):
        span.load(tmp_path / "bad.task")


def test_any_damaged_byte_gives_a_clear_error_or_a_module():
    sound, refused = bundle({"inner.task": bundle({"m.tflite": model("NEG")}, zipfile.ZIP_DEFLATED)}), 0
    for at in range(len(sound)):
        try:
            from_tflite(sound[:at] + bytes([sound[at] ^ 0xFF]) + sound[at + 1 :])
        except span.SpanError:
            refused += 1
    assert refused > len(sound) // 2
