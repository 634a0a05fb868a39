import numpy as np
import pytest

from span.debug.pairing.layouts import Probe
from tests.support.matching import sample

ARRANGEMENTS = [
    lambda x: x.reshape(6, 25),
    lambda x: x.transpose(0, 3, 2, 1),
    lambda x: x.transpose(0, 1, 3, 2)[None],
    lambda x: x.transpose(0, 2, 1, 3).reshape(10, 15),
]


@pytest.mark.parametrize("arrange", ARRANGEMENTS)
@pytest.mark.parametrize("floor", [-1, 0.97], ids=["dense", "sparse"])
def test_the_layout_is_found_in_both_directions(arrange, floor):
    x = np.maximum(sample(2, 3, 5, 5), floor)
    for source, target in ((x, arrange(x)), (arrange(x), x)):
        np.testing.assert_array_equal(Probe(target).best(source, 0)[1].apply(source), target)
