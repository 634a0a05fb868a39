"""What optimisers, quantisers and converters write, imported and held to onnxruntime's run of the same file."""

import onnx
import pytest

import span
from tests.support.importing import run_checking_types
from tests.support.matching import assert_matches, bound_for
from tests.support.onnx_models import run_in_onnxruntime, saved_by_onnxruntime
from tests.support.onnx_networks import KERAS_NETWORKS, TORCH_NETWORKS, from_keras, from_torch, inputs_for

pytestmark = [pytest.mark.conformance, pytest.mark.filterwarnings("ignore")]
quantization = pytest.importorskip("onnxruntime.quantization")


def slimmed(model, path, name):
    onnx.save(pytest.importorskip("onnxslim").slim(model), path)


def optimised(model, path, name):
    saved_by_onnxruntime(model, path)


def as_ort(model, path, name):
    return saved_by_onnxruntime(model, path.with_suffix(".ort"))


def fused(model, path, name):
    from onnxruntime.transformers.optimizer import optimize_model

    onnx.save(model, path)
    kind = {"GPT2": "gpt2", "Llama": "gpt2", "ViT": "vit"}.get(name, "bert")
    optimize_model(str(path), kind, num_heads=4, hidden_size=64, opt_level=1).save_model_to_file(str(path))


def static(form, dtype, per_channel):
    def quantize(model, path, name):
        class Samples(quantization.CalibrationDataReader):
            remaining = iter([inputs_for(name, seed) for seed in range(3)])

            def get_next(self):
                return next(self.remaining, None)

        # Without VNNI, onnxruntime's products of uint8 and int8 saturate unless the weights have seven bits.
        options = {"activation_type": quantization.QuantType[dtype], "per_channel": per_channel, "reduce_range": True}
        quantization.quantize_static(model, path, Samples(), quantization.QuantFormat[form], **options)

    return quantize


def dynamic(model, path, name):
    quantization.quantize_dynamic(model, path, weight_type=quantization.QuantType.QUInt8)


def four_bits(model, path, name):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(model, block_size=32, op_types_to_quantize=("MatMul", "Gather"))
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def bitsandbytes(model, path, name):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(model, MatMulBnb4Quantizer.NF4, block_size=64)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def then(first, second):
    def both(model, path, name):
        first(model, path, name)
        return second(onnx.load(path), path.with_stem("second"), name) or path.with_stem("second")

    return both


TOOLS = {
    "onnxslim": slimmed,
    "optimised": optimised,
    "ort": as_ort,
    "transformer optimiser": fused,
    "qdq": static("QDQ", "QInt8", per_channel=True),
    "qoperator": static("QOperator", "QUInt8", per_channel=False),
    "qdq, optimised": then(static("QDQ", "QUInt8", per_channel=True), optimised),
    "dynamic": dynamic,
    "dynamic, as ort": then(dynamic, as_ort),
    "four bits": four_bits,
    "bitsandbytes": bitsandbytes,
}


def check_file(path, inputs):
    expected, mod = run_in_onnxruntime(path, inputs), span.load(path)
    span.verify_span(mod)
    assert expected[0].std() > 1e-3
    assert_matches(run_checking_types(mod, inputs), expected, bound_for(mod))


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("name", TORCH_NETWORKS)
def test_files_made_from_torch(tmp_path, name, tool):
    path = tmp_path / "model.onnx"
    check_file(TOOLS[tool](onnx.load_from_string(from_torch(name)), path, name) or path, inputs_for(name))


@pytest.mark.parametrize("name", KERAS_NETWORKS)
def test_files_made_by_tf2onnx(tmp_path, name):
    pytest.importorskip("tf2onnx")
    model, inputs = from_keras(name)
    onnx.save(model, tmp_path / "model.onnx")
    check_file(tmp_path / "model.onnx", inputs)
