"""What ai-edge-quantizer makes of a small language model, with each of its kinds of recipe, against LiteRT."""

import numpy as np
import pytest

from importers import from_tflite
from tests.support.importing import check_import
from tests.support.matching import MODEL, Steps, sample
from tests.support.tflite_building import Graph, Tensor, apply, build, feed
from tests.support.tflite_reference import Reference

pytestmark = pytest.mark.conformance

TOKENS = np.int32([3, 0, 17, 9, 3, 12])
DYNAMIC = [f"dynamic_wi{form}_afp32" for form in ["8c", "4c", "2c", "4b32", "4b64", "8c_hr", "4c_hr", "2c_hr"]]
OTHERS = [
    "dynamic_legacy_wi8_afp32",
    "weight_only_wi8_afp32",
    "weight_only_wi4_afp32",
    "static_wi8_ai8",
    "static_wi8_ai16",
]


@pytest.fixture(scope="module")
def quantizer():
    return pytest.importorskip("ai_edge_quantizer.quantizer")


def float_model():
    def dense(x, outputs):
        weights = sample(outputs, x.shape[-1], seed=outputs) / 8
        return apply("FULLY_CONNECTED", x, weights, sample(outputs), out=Tensor(shape=(6, outputs)))

    x = apply("EMBEDDING_LOOKUP", feed(TOKENS), sample(20, 64), out=Tensor(shape=(6, 64)))
    hidden = apply("GELU", dense(x, 128), out=Tensor(shape=(6, 128)))
    graph = Graph([dense(apply("ADD", dense(hidden, 64), x, out=Tensor(shape=(6, 64))), 20)])
    return bytearray(build(graph, [("serving_default", graph, ["tokens"], ["logits"])]))


def check(job, rounds):
    """The reference kernels have no blockwise products; XNNPACK has."""
    ranges = job.calibrate({"serving_default": [{"tokens": TOKENS}]}) if job.need_calibration else None
    content = bytes(job.quantize(ranges).quantized_model)
    try:
        expected = Reference(content)([TOKENS])
    except RuntimeError:
        expected = Reference(content, "default")([TOKENS])
    check_import(lambda **options: from_tflite(content, **options), [TOKENS], expected, Steps(2) if rounds else MODEL)


@pytest.mark.parametrize("name", DYNAMIC + OTHERS)
def test_a_recipe(quantizer, name):
    from ai_edge_quantizer import recipe

    check(quantizer.Quantizer(float_model(), getattr(recipe, name)()), rounds=name.startswith("dynamic"))


@pytest.mark.parametrize("algorithm", ["HADAMARD_ROTATION", "OCTAV", "MSE"])
def test_an_algorithm(quantizer, algorithm):
    from ai_edge_quantizer import algorithm_manager, recipe

    steps = recipe.dynamic_wi4_afp32(algorithm_key=algorithm_manager.AlgorithmName[algorithm])
    check(quantizer.Quantizer(float_model(), steps), rounds=True)


def test_float16_weights(quantizer):
    from ai_edge_quantizer import algorithm_manager, qtyping

    job = quantizer.Quantizer(float_model())
    casting = algorithm_manager.AlgorithmName.FLOAT_CASTING
    job.add_weight_only_config(".*", qtyping.TFLOperationName.ALL_SUPPORTED, 16, algorithm_key=casting)
    check(job, rounds=False)
