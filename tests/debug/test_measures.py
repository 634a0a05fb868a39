import numpy as np
import pytest

from span.debug.judge.outputs import within
from span.debug.measures import errors, norm, sums
from tests.support.matching import sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_errors_by_hand():
    found = errors(np.array([3.0, 5.0]), np.array([3.0, 4.0]))
    assert found == pytest.approx((1, 1, 1 / 4, 1 / 5, 29 / (5 * 34**0.5), 4 / 25))


def test_the_sums_of_pieces_give_the_errors_of_the_whole():
    a, b = sample(200_000), sample(200_000, seed=1)
    assert sums(a[:7], b[:7]).joined(sums(a[7:], b[7:])).errors == pytest.approx(errors(a, b), abs=1e-5, rel=1e-5)
    assert errors(a, b).noise == pytest.approx(np.linalg.norm(a - b), rel=1e-5)


def test_integers_do_not_wrap():
    assert errors(np.array([0], np.uint8), np.array([255], np.uint8)).max_abs == 255


def test_special_values_equal_only_themselves():
    special = np.array([np.nan, np.inf, -np.inf, 1.0])
    assert errors(special, special.copy()).max_abs == 0 and within(special, special.copy(), 0)
    assert errors(special, np.ones(4)).max_abs == np.inf
    assert not within(special, np.ones(4), 1) and not within(np.ones(4), special, 1)


def test_masked_elements_do_not_set_the_scale():
    expected = np.array([-1e9, 2.0, -1.0, -1e9])
    assert errors(expected + np.array([64, 0.5, 0, 0]), expected).relative == 0.25
    assert norm(expected) == pytest.approx(5**0.5)
    assert norm(np.array([-1e9, 5e8, 3e8])) > 1e9


def test_two_masks_are_alike_but_two_large_numbers_are_not():
    assert errors(np.array([-1e4, 1.0]), np.array([-np.inf, 1.0])).max_abs == 0
    assert errors(np.array([-6e3, 1.0]), np.array([-9e3, 1.0])).max_abs == 3e3
