"""A runtime that dies or hangs, played by a package of onnxruntime's name that comes first on the path."""

import os

import pytest

import span
from span.formats import source_of
from span.runtimes.failures import CrashError
from span.runtimes.table import start_session
from tests.support.runtimes import IMAGE, conv_file

pytest.importorskip("onnxruntime")


def broken_runtime(tmp_path, monkeypatch, code):
    mod = span.load(conv_file(tmp_path))
    (tmp_path / "onnxruntime.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    return mod


def test_a_crash_is_an_error_with_the_last_words(tmp_path, monkeypatch):
    code = "import os\nprint('bad kernel', flush=True)\nos.kill(os.getpid(), 9)"
    mod = broken_runtime(tmp_path, monkeypatch, code)
    with pytest.raises(CrashError, match=r"onnxruntime crashed \(Killed.*\): bad kernel"):
        start_session("onnxruntime", source_of(mod), {})


def test_a_hang_is_a_finding(tmp_path, monkeypatch):
    mod = broken_runtime(tmp_path, monkeypatch, "import time\ntime.sleep(600)")
    report = span.check_numerics(mod, on="onnxruntime", on_options={"timeout": 0.2})
    assert not report.ok
    assert str(report).startswith("onnxruntime hangs: it was stopped after 0.2 s")


def test_a_process_serves_one_session_after_another_and_its_death_spoils_only_one(tmp_path):
    source = source_of(span.load(conv_file(tmp_path)))

    def started():
        session = start_session("onnxruntime", source, {})
        [hosted] = (
            cell.cell_contents._hosted for cell in session.__closure__ if hasattr(cell.cell_contents, "_hosted")
        )
        return session, hosted.child._process._process.pid

    first = started()[1]
    session, second = started()
    assert first == second
    os.kill(second, 9)
    with pytest.raises(CrashError):
        session(IMAGE)
    assert started()[0](IMAGE).outputs.keys() == {"y"}
