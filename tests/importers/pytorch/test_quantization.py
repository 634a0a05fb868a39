"""Quantised models, and the operators that pt2e and torchao write."""

import copy

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torch import nn

import span
from importers import from_pytorch
from tests.support.importing import check_import, op_names
from tests.support.matching import MODEL, Ulps, assert_matches
from tests.support.pytorch_checks import Function, arrays, check, tensor

pytestmark = pytest.mark.filterwarnings("ignore")

Q = torch.ops.quantized_decomposed
SCALES, ZERO_POINTS = tensor(4, low=0.004, high=0.02), torch.tensor([-3, 0, 5, 2])


def per_tensor(x):
    step = torch.tensor(0.013).item()
    # Halves of a step are ties, where dividing by the scale would give other integers.
    ties = (torch.arange(-100, 100) + 0.5) * step
    stored = [Q.quantize_per_tensor(values, step, 3, -127, 100, torch.int8) for values in (x * 2, ties)]
    return *stored, Q.dequantize_per_tensor(stored[0], step, 3, -127, 100, torch.int8)


def per_channel(x):
    stored = Q.quantize_per_channel(x, SCALES, ZERO_POINTS, 1, -128, 127, torch.int8)
    return stored, *(Q.dequantize_per_channel(stored, SCALES, z, 1, -128, 127, torch.int8) for z in (ZERO_POINTS, None))


def dynamic(x):
    results = []
    for choose in (Q.choose_qparams.tensor, Q.choose_qparams_symmetric.tensor):
        encoding = (*choose(x, 0, 255, 2**-12, torch.uint8), 0, 255, torch.uint8)
        stored = Q.quantize_per_tensor.tensor(x, *encoding)
        results += [stored, Q.dequantize_per_tensor.tensor(stored, *encoding)]
    return results


def per_token(x):
    encoding = (*Q.choose_qparams_per_token_asymmetric(x, torch.int8), -128, 127, torch.int8)
    stored = Q.quantize_per_token(x, *encoding)
    return stored, Q.dequantize_per_token(stored, *encoding, torch.float32)


def per_group(x):
    encoding = (SCALES.outer(SCALES[:2]) * 900, ZERO_POINTS.outer(torch.tensor([1, -1])), -8, 7, torch.int8, 3)
    stored = Q.quantize_per_channel_group(x[0], *encoding)
    return stored, Q.dequantize_per_channel_group(stored, *encoding, torch.float32)


def while_training(x):
    per_channel = torch.fake_quantize_per_channel_affine(x, SCALES, ZERO_POINTS.int(), 1, -64, 63)
    return per_channel, torch.fake_quantize_per_tensor_affine(x, 0.01, 90, 0, 127)


@pytest.mark.parametrize("function", [per_tensor, per_channel, dynamic, per_token, per_group, while_training])
def test_operators(function):
    assert {"quantize", "dequantize"} <= set(op_names(check(function, tensor(3, 4, 6), readers=["archive"])))


def test_products_with_integer_weights():
    weight = (tensor(16, 32) * 127).to(torch.int8)

    def function(x):
        return torch._int_mm((x * 100).to(torch.int8), weight.t()), torch._weight_int8pack_mm(x, weight, tensor(16))

    check(function, tensor(3, 32), readers=["exported"])


@pytest.mark.parametrize("rows", [16, 64, 112])
def test_int4_weights_packed_for_the_cpu(rows):
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("the layout is only read on these processors")
    packed = torch._convert_weight_to_int4pack_for_cpu(tensor(rows, 64, low=0, high=16).int(), 1)
    parameters = tensor(2, rows, 2)
    check(lambda x: torch._weight_int4pack_mm_for_cpu(x, packed, 32, parameters), tensor(3, 64), readers=["exported"])


def network():
    """It takes means of nine steps. A mean of four is often a tie, which the processor's order of summing decides."""
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AvgPool2d(3), nn.Flatten(), nn.Linear(32, 5))
    ).eval()


def check_program(program, *inputs, tolerance=MODEL):
    with torch.no_grad():
        expected = arrays(program.module()(*inputs))
    return check_import(lambda spans: from_pytorch(program, spans=spans), arrays(inputs), expected, tolerance)


@pytest.mark.conformance
@pytest.mark.parametrize("options", [{}, {"is_dynamic": True}, {"reduce_range": True}], ids=str)
def test_pt2e(options, tmp_path):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    x = tensor(2, 3, 8, 8)
    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config(**options))
    observed = prepare_pt2e(torch.export.export(network(), (x,)).module(), quantizer)
    observed(x)
    program = torch.export.export(convert_pt2e(observed), (x,))
    assert {"quantize", "dequantize"} <= set(op_names(check_program(program, x)))
    torch.export.save(program, tmp_path / "model.pt2")
    assert span.compare(tmp_path / "model.pt2").ok


def torchao_configs():
    from torchao import quantization as ao
    from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

    asymmetric = ao.MappingType.ASYMMETRIC
    return {
        "int8": ao.Int8WeightOnlyConfig(),
        "int8 per tensor": ao.Int8WeightOnlyConfig(granularity=ao.PerTensor()),
        "int8 groups": ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(32)),
        "int8 dynamic": ao.Int8DynamicActivationInt8WeightConfig(),
        "int8 dynamic per tensor": ao.Int8DynamicActivationInt8WeightConfig(granularity=ao.PerTensor()),
        "int8 dynamic asymmetric": ao.Int8DynamicActivationInt8WeightConfig(act_mapping_type=asymmetric),
        "int4": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
        "int4 asymmetric": ao.IntxWeightOnlyConfig(torch.int4, ao.PerAxis(0), asymmetric),
        "int4 dynamic": ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
        "int4 packed": PrototypeInt4WeightOnlyConfig(group_size=32),
        "float8": ao.Float8WeightOnlyConfig(),
    }


def two_layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 16)).eval()


def quantized(name, dtype=torch.float32):
    from torchao.quantization import quantize_

    model = two_layers().to(dtype)
    quantize_(model, torchao_configs()[name])
    return model


@pytest.mark.conformance
@pytest.mark.parametrize(
    "name",
    [
        *("int8", "int8 per tensor", "int8 groups", "int8 dynamic", "int8 dynamic per tensor"),
        *("int8 dynamic asymmetric", "int4", "int4 asymmetric", "int4 dynamic", "int4 packed", "float8"),
    ],
)
def test_torchao(name, monkeypatch):
    monkeypatch.setattr("torchao.kernel.intmm._cpu_is_vnni_supported", lambda: False)
    x = tensor(2, 5, 64)
    mod = check_program(torch.export.export(quantized(name), (x,)), x)
    assert {"0.weight.qdata", "2.weight.qdata"} <= set(mod.params)
    assert op_names(mod).count("dequantize") >= 2
    eager, _ = from_pytorch(quantized(name), example_inputs=(x,), capture="eager")
    assert set(eager.params) == set(mod.params)
    assert_matches(span.run(eager, arrays(x)), span.run(mod, arrays(x)), MODEL)


@pytest.mark.conformance
@pytest.mark.parametrize("has_vnni", [False, True], ids=["int8", "uint8"])
@pytest.mark.parametrize("name", ["int8 dynamic", "int8 dynamic per tensor", "int8 dynamic asymmetric"])
def test_torchaos_integer_products_are_judged_as_quantised(name, has_vnni, monkeypatch):
    """For a processor with VNNI and no AMX, torchao shifts the activations to uint8."""
    monkeypatch.setattr("torchao.kernel.intmm._cpu_is_vnni_supported", lambda: has_vnni)
    monkeypatch.setattr("torchao.kernel.intmm._cpu_is_amx_tile_supported", lambda: False)
    x = tensor(2, 5, 64)
    mod = check_program(torch.export.export(quantized(name), (x,)), x)
    report = span.compare(torch.export.export(two_layers(), (x,)), mod, arrays([x]), on="none")
    assert report.ok and report.precision == "quantised", str(report)


@pytest.mark.conformance
@pytest.mark.parametrize("name", ["int8", "int4", "int4 packed"])
def test_torchao_in_bfloat16(name):
    x = tensor(2, 5, 64).bfloat16()
    # Each of the two layers rounds its product, its scaling and its bias.
    check_program(torch.export.export(quantized(name, torch.bfloat16), (x,)), x, tolerance=Ulps(3, summed=True))


@pytest.mark.conformance
@pytest.mark.parametrize("name", ["int8 dynamic", "int4 dynamic"])
def test_torchao_with_dynamic_sizes_and_from_a_file(name, tmp_path):
    sizes = ({0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO},)
    program = torch.export.export(quantized(name), (tensor(2, 5, 64),), dynamic_shapes=sizes)
    check_program(program, tensor(3, 4, 64))
    torch.export.save(program, tmp_path / "subclasses.pt2")
    with pytest.raises(span.InvalidModelError, match=r"torchao.*trust=True"):
        span.load(tmp_path / "subclasses.pt2")
    assert span.compare(tmp_path / "subclasses.pt2", trust=True).ok
    torch.export.save(copy.copy(program).run_decompositions(), tmp_path / "plain.pt2")
    assert span.compare(tmp_path / "plain.pt2").ok


@pytest.mark.conformance
@pytest.mark.parametrize("block", [[1, 1, 6], [1, 4, 1], [3, 4, 6], [1, 2, 3], [3, 1, 2]], ids=str)
@pytest.mark.parametrize("mapping", ["SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR", "ASYMMETRIC"])
def test_torchaos_blocks(block, mapping):
    import torchao.quantization  # noqa: F401

    def function(x):
        encoding = torch.ops.torchao.choose_qparams_affine(x, mapping, block, torch.int8, -8, 7, None, None, torch.int8)
        stored = torch.ops.torchao.quantize_affine(x, block, *encoding, torch.int8, -8, 7)
        return *encoding, stored, torch.ops.torchao.dequantize_affine(stored, block, *encoding, torch.int8)

    check(Function(function), tensor(3, 4, 6), readers=["exported"])
