import copy
import pickle

import numpy as np
import pytest

import span
from span import Frame, Origin, ops


def dense():
    def node(name, line):
        return Origin("pytorch", name, frames=(Frame("/src/model.py", line, "forward"),))

    x = span.set_span(span.var("x", ["batch", 8]), "x")
    weight = span.Constant(np.ones((8, 4), "float32"), name="fc.weight")
    bias = span.Constant(np.ones(4, "float32"), name="fc.bias")
    hidden = span.set_span(x @ weight + bias, node("fc", 12))
    return span.Module.from_expr(span.set_span(ops.relu(hidden), node("act", 13)))


def test_each_line_ends_in_its_span():
    assert str(dense()).split("\n") == [
        "def @main(%x: Tensor[(batch, 8), float32]) -> Tensor[(batch, 4), float32] {",
        "  %0 = matmul(%x, $fc.weight) /* fc_PART_0 @ model.py:12 */;",
        "  %1 = add(%0, $fc.bias) /* fc @ model.py:12 */;",
        "  relu(%1) /* act @ model.py:13 */",
        "}",
    ]


def test_without_spans_no_comment_is_left():
    assert dense().astext(include_spans=False).split("\n")[1:4] == [
        "  %0 = matmul(%x, $fc.weight);",
        "  %1 = add(%0, $fc.bias);",
        "  relu(%1)",
    ]


@pytest.mark.parametrize("name", ["a */ b", "a @ b.py:1", "two\nlines", "\x1b[31m", "/* open", "\u2028"])
def test_a_hostile_name_stays_inside_its_comment(name):
    mod = span.Module.from_expr(span.set_span(ops.exp(span.var(name, [2])), name))
    _, line, _ = str(mod).splitlines()
    assert line.isprintable() and line.count("*/") == line.count("/*") == 1 and " @ " not in line
    assert "/*" not in mod.astext(include_spans=False)


def test_large_constants_print_by_name_and_are_params():
    tables = [span.const(np.full((2, 2), value, "float32")) for value in (1, 2)]
    mod = span.Module.from_expr((span.var("x", [2, 2]) + tables[0]) * tables[1] - span.const([0.5, 1.5]))
    assert list(mod.params) == ["const", "const_1"] and mod.params["const_1"] is tables[1].data
    assert "$const_1" in str(mod) and "[0.5, 1.5]" in str(mod)


def test_inputs_outputs_and_expressions():
    mod = dense()
    assert mod.inputs == {"x": span.TensorType(["batch", 8], "float32")}
    assert list(mod.outputs.values()) == [span.TensorType(["batch", 4], "float32")]
    position = {expr: index for index, expr in enumerate(mod.exprs())}
    assert len(position) == 6
    assert all(position[operand] < position[expr] for expr in position for operand in expr.operands)
    with pytest.raises(span.UsageError, match="no function 'other'"):
        mod["other"]


def test_a_module_is_its_own_copy_and_pickling_points_to_save():
    mod = dense()
    assert copy.copy(mod) is copy.deepcopy(mod) is mod
    with pytest.raises(span.UsageError, match=r"span\.save"):
        pickle.dumps(mod)
