import ml_dtypes
import numpy as np
import pytest

import span
from span.data.given import read_inputs
from span.data.samples import fit_inputs, samples
from tests.support.inputs import taking

X = np.arange(6, dtype=np.float32).reshape(1, 2, 3) / 4


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("given", "note"),
    [
        (X.astype(np.float64), "converted from float64 to float32"),
        (X.astype(">f8"), "converted from float64 to float32"),
        (X.astype(ml_dtypes.bfloat16), "converted from bfloat16 to float32"),
        (X[0], "a batch axis was added"),
        (X[0].tolist(), "a batch axis was added"),
        (X[None], "axes of size 1 were dropped"),
    ],
)
def test_an_array_is_fitted_and_the_note_says_how(given, note):
    sample = fit_inputs(taking(x=["n", 2, 3]), [given])
    np.testing.assert_array_equal(sample.values["x"], X, strict=True)
    assert sample.notes == (f"x: {note}",)


def test_running_a_module_stays_strict():
    with pytest.raises(span.InputError, match="expected shape"):
        span.run(taking(x=["n", 2, 3]), [X[0]])


def test_an_axis_of_one_channel_is_added():
    assert fit_inputs(taking(x=["n", 2, 3, 1]), [X[0]]).values["x"].shape == (1, 2, 3, 1)


@pytest.mark.parametrize(
    ("given", "dtype", "message"),
    [
        (np.array([0.5]), "int64", "cannot hold, such as 0.5"),
        (np.array([np.nan]), "int64", "such as nan"),
        (np.array([2**40]), "int32", "such as 1099511627776"),
        (np.array([-1]), "uint64", "such as -1"),
        (np.array([2]), "bool", "such as 2"),
        (np.array([1e300]), "float32", "such as 1e\\+300"),
        (np.array([1j]), "float32", "such as 1j"),
        (np.array([b"\xff"]), "string", "not UTF-8"),
        (np.array(["1"]), "float32", "got string"),
        (np.zeros(1, "f4,f4"), "float32", "records"),
        (np.zeros(1, "datetime64[s]"), "float32", "datetime64"),
        ([[1], [1, 2]], "float32", "rows differ"),
    ],
)
def test_no_value_is_changed_but_by_rounding(given, dtype, message):
    with pytest.raises(span.InputError, match=f"input 'x'.*{message}"):
        fit_inputs(taking(x=([1], dtype)), [given])


def test_channels_at_the_other_end_are_not_guessed():
    with pytest.raises(span.InputError, match=r"transpose it by \(0, 3, 1, 2\)"):
        fit_inputs(taking(x=[1, 3, 8, 8]), [np.zeros((1, 8, 8, 3))])


def test_real_numbers_are_quantised_and_integers_are_left():
    mod = taking(x=([3], "int8")).replace(quantization={"x": span.Quantization(0.5, 10)})
    sample = fit_inputs(mod, [np.array([1.0, -2.0, 900.0])])
    assert sample.values["x"].tolist() == [12, 6, 127] and "clips" in sample.notes[0]
    assert fit_inputs(mod, [np.array([1, 2, 3])]).values["x"].tolist() == [1, 2, 3]


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    for dtype in (torch.float64, torch.bfloat16):
        tensor = torch.tensor(X[0], dtype=dtype, requires_grad=True)
        np.testing.assert_array_equal(fit_inputs(taking(x=[1, 2, 3]), tensor).values["x"], X, strict=True)
    assert span.check_numerics(taking(x=[1]), dtype=torch.bfloat16).dtype == "bfloat16"


def test_files_by_name_and_by_position(tmp_path):
    mod = taking(a=[1], b=[1])
    np.savez("named.npz", b=[2.0], a=[1.0], label=[7])
    np.savez_compressed("unnamed.npz", [1.0], [2.0])
    np.save("b.npy", [2.0])
    for inputs in ("named.npz", tmp_path / "unnamed.npz", [[1], "b.npy"], {"a": "named.npz", "b": tmp_path / "b.npy"}):
        assert [value.item() for value in fit_inputs(mod, inputs).values.values()] == [1, 2]
    assert "left out, as the model has no such input: label" in fit_inputs(mod, "named.npz").notes


def test_a_misspelt_name_in_an_archive_is_not_made_up_for():
    np.savez("x.npz", a=[1.0], bb=[2.0])
    with pytest.raises(span.InputError, match=r"x\.npz: .* got one named 'bb', and nothing for 'b'"):
        fit_inputs(taking(a=[1], b=[1]), "x.npz")


def test_an_archive_s_only_array_is_the_only_input():
    np.savez("x.npz", image=X)
    np.testing.assert_array_equal(fit_inputs(taking(x=[1, 2, 3]), "x.npz").values["x"], X)


def test_bfloat16_comes_back_from_numpy_save():
    np.save("x.npy", X.astype(ml_dtypes.bfloat16))
    assert (fit_inputs(taking(x=([1, 2, 3], "bfloat16")), "x.npy").values["x"] == X).all()


def test_text_that_names_a_file_stays_text():
    assert fit_inputs(taking(x=([], "string")), ["cat.jpg"]).values["x"].item() == "cat.jpg"


def test_the_inputs_that_are_missing_are_made_up_and_named():
    [sample] = samples(taking(a=["n"], b=["n"]), {"b": np.zeros(5, "float32")}, seed=3)
    assert sample.values["a"].shape == (5,) and sample.notes == ("made up from seed 3: a",)


def test_preprocessing_that_has_nothing_to_apply_to_is_mentioned():
    sample = fit_inputs(taking(x=[1, 2, 3]), X, span.Preprocessing(mean=np.array([1, 2, 3])))
    assert (sample.values["x"] == X).all() and sample.notes[0].startswith("no preprocessing was applied")


def test_inputs_named_for_either_of_two_models():
    ours, theirs = read_inputs({"a": 1, "c": 2, "d": 3}).split(taking(a=[], b=[]), taking(a=[], c=[]))
    assert (ours.named, theirs.named) == ({"a": 1, "d": 3}, {"c": 2})
