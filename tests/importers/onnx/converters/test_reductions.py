import numpy as np
import pytest

from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.onnx_models import (
    Fixed,
    both_ways,
    check_model,
    check_node,
    floats,
    integers,
    ints,
    parse,
)

REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


@pytest.mark.parametrize("kind", REDUCTIONS)
def test_axes_as_an_attribute(kind):
    check_node(f"Reduce{kind}", sample(2, 3, 5, 7, low=-0.2), opset=11, axes=[2, 3])


@both_ways
@pytest.mark.parametrize("kind", REDUCTIONS)
def test_axes_as_an_operand(kind, given):
    check_node(f"Reduce{kind}", sample(3, 5, 7, low=-0.2), given(ints(-1, 0)), keepdims=0)


@both_ways
@pytest.mark.parametrize("kind", ["Mean", "L2", "Max"])
def test_integers(kind, given):
    check_node(f"Reduce{kind}", integers(3, 5, 7, dtype="int32", low=-50, high=50), given(ints(0, 2)))


@pytest.mark.parametrize("noop", [0, 1])
def test_no_axes(noop):
    check_node("ReduceSum", sample(3, 5), ints(), noop_with_empty_axes=noop)


@pytest.mark.parametrize("axes", [(), (1,)])
def test_any_number_of_axes_at_run_time(axes):
    model = parse("g (float[3, 5] x, int64[n] axes) => (y) { y = ReduceSum(x, axes) }")
    check_model(model, {"x": sample(3, 5), "axes": ints(*axes)})


def test_known_axes_give_one_op():
    assert op_names(check_node("ReduceMean", sample(3, 5), Fixed([1]))) == ["reduce_mean"]


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_ties_between_extremes(op, last):
    check_node(op, floats([1, 3, 3, 1, 2], [5, 5, 5, 5, 5]), axis=-1, keepdims=0, select_last_index=last)


@both_ways
def test_cumsum(given):
    check_node("CumSum", sample(3, 5, 2), given(np.int32(-2)), exclusive=1, reverse=1)
