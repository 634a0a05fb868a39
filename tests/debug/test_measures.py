import numpy as np
import pytest

from span.debug.measures import errors, fingerprint, mismatch, within


def test_errors_by_hand():
    found = errors(np.array([3.0, 5.0]), np.array([3.0, 4.0]))
    assert found == pytest.approx((1, 1, 1 / 4, 1 / 5, 29 / (5 * 34**0.5)))


def test_integers_do_not_wrap():
    assert errors(np.array([0], np.uint8), np.array([255], np.uint8)).max_abs == 255


def test_special_values_equal_only_themselves():
    special = np.array([np.nan, np.inf, -np.inf, 1.0])
    with np.errstate(all="ignore"):
        assert errors(special, special.copy()).max_abs == 0 and within(special, special.copy(), 0)
        assert errors(special, np.ones(4)).max_abs == np.inf
        assert not within(special, np.ones(4), 1) and not within(np.ones(4), special, 1)


def test_masked_elements_do_not_set_the_scale():
    expected = np.array([-1e9, 2.0, -1.0, -1e9])
    peak = fingerprint(expected).peak
    assert peak == 2
    assert mismatch(expected + np.array([64, 0.5, 0, 0]), expected, peak) == 0.25
    assert fingerprint(np.array([-1e9, 5e8, 3e8])).peak == 1e9
