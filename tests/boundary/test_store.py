import tempfile

import ml_dtypes
import numpy as np
import pytest

import span
from span.boundary.store import Store
from tests.support.matching import sample


def test_values_come_back_from_the_file_as_they_went_in():
    store = Store(budget=10_000)
    values = [sample(40, 50, seed=1).T, sample(3000).astype(ml_dtypes.bfloat16), [1, 2], sample(9, 300), sample(2)]
    for key, value in enumerate(values):
        store[key] = value
    store[0] = values[0] = sample(50, 40, seed=2)
    store["last"] = sample(3000)
    assert store[0] is not values[0]
    for key, value in enumerate(values):
        np.testing.assert_array_equal(store[key], value, strict=True)


def test_no_room_on_disk_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(span.UsageError, match="TMPDIR"):
        Store(budget=0)["x"] = sample(3000)
