import json

import pytest

from span import Frame, Origin, Span, UsageError
from span.backends.onnx_export.metadata import SPAN_KEY, SUMMARY_KEY, SpanWriter, read_origins, read_provenance

# As release 0.1 writes it. Every later release must read this text.
FIRST_FORMAT = (
    '{"name":"conv","origins":[{"framework":"pytorch","node":"conv","op_type":"aten::conv2d","scope":"stem.conv",'
    '"frames":[["net.py",12,"forward"]]}],"absorbed":[{"node":"dropout"}]}'
)


def fields(origins):
    return [(origin.framework, origin.node, origin.op_type, origin.scope, origin.frames) for origin in origins]


def saved_files(paths, *files):
    origin = Origin("pytorch", "n", frames=tuple(Frame(str(file), 1) for file in files))
    (read,) = read_origins(SpanWriter(paths).entries(Span("n", [origin])))
    return [frame.file for frame in read.frames]


def test_the_first_format_is_read_and_written():
    conv = Origin("pytorch", "conv", "aten::conv2d", "stem.conv", (Frame("net.py", 12, "forward"),))
    dropout = Origin("", "dropout")
    read = read_origins({SPAN_KEY: FIRST_FORMAT})
    assert fields(read) == fields([conv, dropout])
    assert all(origin.recovered for origin in read)
    entries = SpanWriter("relative").entries(Span("conv", [conv]), [Span("dropout", [dropout, conv])])
    assert entries == {SPAN_KEY: FIRST_FORMAT, SUMMARY_KEY: "conv (aten::conv2d, module stem.conv) at net.py:12"}


@pytest.mark.parametrize(
    "text", ["", "{", "[1]", "null", '{"origins": 3}', '{"origins": [7, {}, {"node": 1}]}', "[" * 100_000, "9" * 9000]
)
def test_damaged_metadata_gives_no_origins(text):
    assert read_origins({SPAN_KEY: text}) == []


def test_a_damaged_stack_is_dropped_whole_and_unknown_fields_are_skipped():
    record = {"later": 1, "origins": [{"node": "n", "later": 1, "frames": [["a.py", 1, "f"], ["b.py", "2", "g"]]}]}
    assert fields(read_origins({SPAN_KEY: json.dumps(record)})) == [("", "n", "", "", ())]


def test_relative_paths(tmp_path, monkeypatch):
    for folder in ("project", "elsewhere/package/inner"):
        (tmp_path / folder).mkdir(parents=True)
    for folder in ("package", "package/inner"):
        (tmp_path / "elsewhere" / folder / "__init__.py").touch()
    monkeypatch.chdir(tmp_path / "project")
    names = {
        tmp_path / "project/models/net.py": "models/net.py",
        tmp_path / "elsewhere/package/inner/net.py": "package/inner/net.py",
        tmp_path / "elsewhere/net.py": "net.py",
        tmp_path / "project/../elsewhere/other.py": "other.py",
        "/opt/env/lib/python3.12/site-packages/torch/nn/modules/conv.py": "torch/nn/modules/conv.py",
        "C:\\Users\\ada\\net.py": "net.py",
        "models/net.py": "models/net.py",
    }
    assert saved_files("relative", *names) == list(names.values())
    assert saved_files("absolute", *names) == list(map(str, names))
    assert saved_files("none", *names) == []


def test_the_root_folder_gives_no_path_away(monkeypatch):
    monkeypatch.chdir("/")
    assert saved_files("relative", "/home/ada/net.py") == ["net.py"]


def test_a_shortened_library_file_never_becomes_the_location():
    assert saved_files("relative", "/home/ada/net.py", "/usr/lib/python3.12/contextlib.py") == ["net.py"]


def test_an_unknown_choice_of_paths():
    with pytest.raises(UsageError, match="relative"):
        SpanWriter("short")


@pytest.mark.parametrize(
    ("record", "is_result"),
    [({"name": "fc"}, True), ({"name": "fc_PART_0"}, False), ({"name": "fc", "part": True}, False)],
)
def test_a_part_is_told_by_its_flag_or_in_the_first_format_by_its_name(record, is_result):
    assert read_provenance({SPAN_KEY: json.dumps({**record, "origins": [{"node": "fc"}]})})[1] == is_result


def test_columns_follow_the_three_fields_that_every_release_reads():
    columns = [(4, 11), (14, None), None]
    origin = Origin("jax", "n", frames=tuple(Frame("net.py", 7, "f", columns=each) for each in columns))
    entries = SpanWriter("relative").entries(Span("n", [origin]))
    assert '[["net.py",7,"f",4,11],["net.py",7,"f",14,null],["net.py",7,"f"]]' in entries[SPAN_KEY]
    assert [frame.columns for frame in read_origins(entries)[0].frames] == columns
    (damaged,) = read_origins({SPAN_KEY: entries[SPAN_KEY].replace("4,11", '4,"x"')})
    assert [frame.columns for frame in damaged.frames] == [None, *columns[1:]]
