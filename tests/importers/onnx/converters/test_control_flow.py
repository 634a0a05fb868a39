import numpy as np
import pytest

import span
from importers import from_onnx
from tests.support.importing import op_names, source_names
from tests.support.matching import sample
from tests.support.onnx_models import (
    check_model,
    ints,
    parse,
)

BRANCHES = """g (bool c, float[n, 3] x) => (a, b) <float two = {2}> {
    [choose] a, b = If(c) <
        then_branch = t () => (p, x2) { [double] p = Mul(x, two)  x2 = Identity(x) },
        else_branch = e () => (q, r) { [join] q = Concat <axis = 0> (x, x)  r = Neg(x) }
    >
}"""
LOOP = """g (int64 m, bool c, float[n] x) => (last, all) <float limit = {20}> {
    last, all = Loop(%s, x) <body = b (int64 i, bool going, float[?] v) => (bool again, float[?] next, float[?] item) {
        step = Cast <to = 1> (i)  next = Add(v, step)  item = Mul(next, x)
        top = ReduceMax <keepdims = 0> (next)  again = %s
    }>
}"""


@pytest.mark.parametrize("condition", [True, False])
def test_if(condition):
    mod = check_model(parse(BRANCHES), {"c": np.array(condition), "x": sample(5, 3)})
    assert op_names(mod.find("double")) == ["multiply"]
    assert source_names([expr for expr in mod.exprs() if isinstance(expr, span.If)]) == ["choose"]


def test_a_known_condition_leaves_only_its_branch():
    mod, _ = from_onnx(parse(BRANCHES.replace("Concat", "local.Unknown")), constants={"c": True})
    assert op_names(mod) == ["multiply"]


@pytest.mark.parametrize("trips", [1, 4, 100])
@pytest.mark.parametrize("given", ["m, c", 'm, ""', '"", c'])
def test_loop_ends_by_count_or_by_condition(given, trips):
    check_model(parse(LOOP % (given, "Less(top, limit)")), {"m": np.array(trips), "c": np.array(True), "x": sample(3)})


def test_a_loop_that_never_runs_collects_nothing():
    inputs = {"m": np.array(5), "c": np.array(False), "x": sample(3)}
    check_model(parse(LOOP % ("m, c", "Identity(going)")), inputs, expected=[inputs["x"], np.zeros((0, 3), "float32")])


def test_a_counted_loop_knows_how_much_it_collects():
    mod, _ = from_onnx(parse(LOOP % ("m, c", "Identity(going)")), constants={"m": 4, "c": True})
    assert mod.outputs["all"].shape == (4, "n")


def test_nested_loops_with_a_growing_value():
    model = parse(
        """g (int64 m, float[2] x) => (y) {
            y = Loop(m, "", x) <body = outer (int64 i, bool c, float[?] v) => (bool c2, float[?] w) {
                c2 = Identity(c)
                w = Loop(i, "", v) <body = inner (int64 j, bool d, float[?] u) => (bool d2, float[?] longer) {
                    d2 = Identity(d)  longer = Concat <axis = 0> (u, x)
                }>
            }>
        }"""
    )
    check_model(model, {"m": np.array(4), "x": sample(2)})


SCAN_BODY = """body = b (float[3] s, float[3] p, float[3] q) => (float[3] next, float[3] item) {
    next = Add(s, p)  item = Mul(next, q)
}"""


def test_scan_along_any_axis_in_either_direction():
    model = parse(
        f"""g (float[3] s0, float[t, 3] a, float[3, t] b) => (s, y) {{
            s, y = Scan(s0, a, b) <num_scan_inputs = 2, scan_input_axes = [0, -1], scan_input_directions = [1, 0],
                scan_output_axes = [1], scan_output_directions = [1], {SCAN_BODY}>
        }}"""
    )
    assert check_model(model, {"s0": sample(3), "a": sample(5, 3), "b": sample(3, 5)}).outputs["y"].shape == (3, "t")


def test_scan_of_opset_8_has_a_batch():
    model = parse(
        f"""g (int64[2] n, float[2, 3] s0, float[2, 5, 3] a) => (s, y) {{
            s, y = Scan(n, s0, a, a) <num_scan_inputs = 2, directions = [1, 0], {SCAN_BODY}>
        }}""",
        opset=8,
    )
    check_model(model, {"n": ints(5, 3), "s0": sample(2, 3), "a": sample(2, 5, 3)})


def test_sequence_map():
    model = parse(
        """g (seq(float[n]) items, float k) => (seq(float[?]) y) {
            y = SequenceMap(items, k) <body = b (float[?] x, float f) => (float[?] z) { z = Mul(x, f) }>
        }"""
    )
    check_model(model, {"items": [sample(3), sample(5)], "k": np.array(2, "float32")})


def test_loops_nested_beyond_reason_are_refused_quickly():
    body = "y0 = Neg(x)"
    for depth in range(1, 25):
        inner = f"b (int64 i{depth}, bool c{depth}) => (d{depth}, y{depth - 1}) {{ d{depth} = Not(c{depth})  {body} }}"
        body = f'y{depth} = Loop(m, "") <body = {inner}>'
    with pytest.raises(span.InvalidModelError, match="nests its loops too deeply"):
        from_onnx(parse(f"g (int64 m, float x) => (y24) {{ {body} }}"))
