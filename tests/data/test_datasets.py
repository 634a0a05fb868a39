import io
import weakref

import numpy as np
import pytest

import span
from span.data.datasets import DataSet
from span.data.samples import samples
from tests.support.inputs import taking

MOD = taking(x=[1])


def values(*arguments):
    return [sample.values["x"].item() for sample in samples(*arguments)]


def test_a_folder_is_read_in_natural_order_without_its_litter(tmp_path):
    (tmp_path / "z").mkdir()
    (tmp_path / "z" / "up").symlink_to(tmp_path)
    for name, value in {"s10.npy": 10, "s2.npy": 2, "z/s1.npy": 11}.items():
        np.save(tmp_path / name, [value])
    np.savez(tmp_path / "S3.npz", x=[3])
    for litter in (".DS_Store", "._s2.npy", "labels.csv", "Thumbs.db"):
        (tmp_path / litter).write_text("litter")
    assert values(MOD, None, str(tmp_path)) == [2, 3, 10, 11] and DataSet(data=tmp_path).count == 4


def test_a_generator_is_read_once_and_its_samples_are_let_go():
    made = []

    def generate():
        for number in range(20):
            assert sum(sample() is not None for sample in made) <= 3
            made.append(weakref.ref(x := np.array([number], np.float32)))
            yield {"x": x}

    data = DataSet(data=generate())
    assert data.count is None and len(made) == 1
    assert [given.named["x"].item() for given in data] == list(range(20)) and data.count == 20
    with pytest.raises(span.UsageError, match="used up"):
        list(data)


def test_a_list_can_be_read_again():
    data = DataSet(data=[[1], [2]])
    assert [given.positional for given in data] == [given.positional for given in data] == [(1,), (2,)]


def test_the_rows_of_an_array_are_samples():
    assert values(MOD, None, np.arange(3.0)[:, None]) == [0, 1, 2]


def test_inputs_are_shared_by_every_sample():
    found = list(samples(taking(rate=[], x=[1]), {"rate": 8}, [np.ones(1), [np.zeros(1)]]))
    assert [(sample.values["rate"], sample.values["x"]) for sample in found] == [(8, 1), (8, 0)]


def test_a_bad_sample_is_named(tmp_path):
    np.save(tmp_path / "a.npy", [1])
    np.save(tmp_path / "b.npy", [1, 2])
    with pytest.raises(span.InputError, match=r"b\.npy: input 'x': expected shape \(1,\)"):
        values(MOD, None, tmp_path)
    for bad, message in (({"y": 1}, "got one named 'y'"), (None, "holds no inputs"), (3, "got int")):
        with pytest.raises(span.InputError, match=f"sample 1: .*{message}"):
            values(MOD, None, [[1], bad])


def test_what_is_no_data(tmp_path):
    (tmp_path / "notes.txt").touch()
    for data, message in (
        ([], "no samples"),
        (tmp_path, "no samples"),
        (tmp_path / "absent", "No such file"),
        (tmp_path / "notes.txt", "is a file"),
        ({"x": [1]}, "not dict"),
        (np.array(1), "not ndarray"),
    ):
        with pytest.raises(span.InputError, match=message):
            DataSet(data=data)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", stream)
    values(MOD, None, [[1], [2]])
    assert "sample 2 of 2" in stream.getvalue() if terminal else not stream.getvalue()
