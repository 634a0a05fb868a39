"""torch.export: symbolic sizes, control flow, nested arguments and torch's decompositions."""

import numpy as np
import pytest
import torch
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.export import Dim

import span
from importers import from_pytorch
from tests.support.importing import op_names, source_names
from tests.support.pytorch_checks import Function, check, importer, prepared, tensor

BOTH = ["exported", "archive"]


def test_dynamic_shapes_keep_their_names():
    def function(x, y):
        return (x[1:] + y).reshape(-1, 2) * x.shape[0]

    rows = Dim("rows", max=50)
    shapes, other = ({0: rows + 1}, {0: rows}), [(tensor(8, 4), tensor(7, 4))]
    mod = check(function, tensor(4, 4), tensor(3, 4), readers=BOTH[::-1], dynamic_shapes=shapes, also=other)
    assert [str(type_.shape) for type_ in (*mod.inputs.values(), *mod.outputs.values())] == [
        "(rows + 1, 4)",
        "(rows, 4)",
        "(2*rows, 2)",
    ]
    assert {expr.span.scope for expr in mod.exprs()} == {""}
    with pytest.raises(span.ExecutionError, match="exported for at most 50"):
        span.run(mod, [tensor(61, 4), tensor(60, 4)])


def test_a_branch_that_export_took_on_a_size_is_guarded():
    def function(x):
        return x * 2 if x.shape[0] % 3 == 1 else x

    mod = check(function, tensor(4), readers=BOTH, dynamic_shapes=({0: Dim.AUTO},), also=[(tensor(7),)])
    with pytest.raises(span.ExecutionError, match="exported for inputs where"):
        span.run(mod, [tensor(8)])


def test_shape_may_fix_a_symbol_but_not_change_a_size():
    source = prepared("exported", nn.Linear(5, 3).eval(), [tensor(2, 5)], ({0: Dim("n")},))
    assert from_pytorch(source, [("x", (7, 5))])[0].outputs["linear"].shape == (7, 3)
    with pytest.raises(span.InputError, match="Export it again"):
        from_pytorch(source, [("x", (7, 6))])


def test_cond():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: (x.cos(), x + 1), lambda x: (x.sin(), x - 1), (x,))

    mod = check(nn.Sequential(Function(function)).eval(), tensor(3, 5) + 1, readers=BOTH, also=[(tensor(3, 5) - 1,)])
    assert op_names(mod.find("0/cos")) == ["cos"]


def test_while_loop_and_scan():
    def function(x):
        _, grown = torch.while_loop(
            lambda i, y: y.abs().sum() < 99, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x.clone())
        )
        return grown, scan(lambda total, row: (total + row, total * row), x[0].clone(), x, reverse=True)

    mod = check(function, tensor(3, 5), readers=["archive"], dynamic_shapes=({0: Dim("n")},), also=[(tensor(6, 5),)])
    assert sum(isinstance(expr, span.While) for expr in mod.exprs()) == 2


def test_sizes_that_depend_on_data():
    def function(x):
        count = (x > 0).sum().item()
        return x[x > 0] * 2, x.new_ones(count) * count

    check(function, tensor(3, 5), readers=BOTH, also=[(tensor(3, 5, seed=1),)])


class Nested(nn.Module):
    def forward(self, x, pair, *, extras, gain):
        with torch.no_grad():
            total = x + pair[0] * pair[1]
        return {"total": total * gain, "parts": (extras["bias"] - x, None)}


def test_keyword_and_nested_inputs_and_outputs(tmp_path):
    x, a, b, bias = (tensor(3, seed=seed) for seed in range(4))
    program = torch.export.export(Nested().eval(), (x, (a, b)), {"extras": {"bias": bias}, "gain": 2})
    torch.export.save(program, tmp_path / "nested.pt2")
    for mod in (from_pytorch(program)[0], span.load(tmp_path / "nested.pt2")):
        assert (list(mod.inputs), list(mod.outputs)) == (["x", "pair_0", "pair_1", "extras_bias"], ["total", "parts.0"])
        np.testing.assert_allclose(span.run(mod, [x, a, b, bias]), [(x + a * b) * 2, bias - x], rtol=1e-6)


def test_a_decomposition_keeps_the_node_as_its_origin():
    def function(x, y):
        return torch.nn.functional.smooth_l1_loss(x, y, beta=0.3)

    shapes, other = ({0: Dim("n")},) * 2, [(tensor(7, 5), tensor(7, 5, seed=1))]
    mod = check(function, tensor(3, 5), tensor(3, 5, seed=1), readers=BOTH, dynamic_shapes=shapes, also=other)
    *parts, result = source_names(mod)
    assert (parts, result) == ([f"smooth_l1_loss_PART_{n}" for n in range(len(parts))], "smooth_l1_loss")
    assert {expr.span.origins[0].op_type for expr in mod.find("smooth_l1_loss")} == {"aten::smooth_l1_loss"}


@torch.library.custom_op("modelspan_tests::shift", mutates_args=())
def shift(x: torch.Tensor, by: torch.Tensor | None = None, amount: float = 2.0) -> torch.Tensor:
    return x + amount


shift.register_fake(lambda x, by=None, amount=2.0: torch.empty_like(x))


@pytest.mark.parametrize("reader", [*BOTH, "traced"])
def test_custom_operators(reader):
    def function(x):
        return shift(shift(x).relu())

    def convert(inputs, attrs):
        assert inputs[1:] == [None]
        return inputs[0] + attrs["amount"]

    check(function, tensor(3), readers=[reader], custom_convert_map={"modelspan_tests::shift": convert})
    source = prepared(reader, Function(function), [tensor(3)])
    with pytest.raises(span.UnsupportedOpError) as refusal:
        importer(source, [tensor(3)])()
    assert [origin.op_type for origin in refusal.value.nodes] == ["modelspan_tests::shift"] * 2
    assert op_names(importer(source, [tensor(3)], unsupported="opaque")()[0]) == ["opaque", "relu", "opaque"]
