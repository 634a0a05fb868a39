import numpy as np

from span.explorer.weights import statistics


def test_the_histogram_is_numpys_scaled_to_its_tallest_bar():
    data = np.random.default_rng(0).normal(size=5000).astype("float32")
    counts, _ = np.histogram(data.astype("float64"), 32)
    assert statistics(data)["histogram"] == list(np.ceil(99 * counts / counts.max()))


def test_integers_have_bars_of_equally_many_values():
    assert statistics(np.arange(-128, 128, dtype="int8"))["histogram"] == [99] * 32
    assert statistics(np.array([0, 0, 3], "uint8"))["histogram"] == [99, 0, 0, 50]


def test_what_is_not_finite_is_counted_apart():
    found = dict(statistics(np.array([-np.inf, 1, 3, np.nan], "float16"))["facts"])
    assert (found["NaN or Inf"], found["min"], found["mean"]) == ("2 of 4", "1", "2")
    assert statistics(np.full(9, np.nan)) == {"facts": [["NaN or Inf", "9 of 9"]]}
    assert statistics(np.full(9, 2.5))["histogram"] == [99]
