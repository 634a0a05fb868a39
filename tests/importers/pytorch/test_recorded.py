"""Files that torch 2.9 and torchvision 0.24 saved, against the values that they gave; see recorded/record.py."""

from pathlib import Path

import numpy as np
import pytest

import span
from importers import from_pytorch
from tests.support.importing import check_import

RECORDED = Path(__file__).parent / "recorded"


@pytest.mark.parametrize("name", ["lstm", "regions", "suppression", "deformable"])
def test_recorded_program(name):
    path, values = RECORDED / f"{name}.pt2", list(np.load(RECORDED / f"{name}.npz").values())
    count = len(span.load(path).inputs)
    check_import(lambda spans: from_pytorch(path, spans=spans), values[:count], values[count:])


def test_a_model_optimised_for_mobile_is_called_that():
    with pytest.raises(span.SpanError, match=r"PyTorch Mobile.*before optimize_for_mobile") as caught:
        span.load(RECORDED / "optimised.ptl", shape={"input": (1, 2, 4, 4)})
    assert "damaged" not in str(caught.value)
