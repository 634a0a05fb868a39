"""Real models and the ONNX node cases, imported, exported and run on onnxruntime. `-s` shows the figures."""

import contextlib

import numpy as np
import pytest

import span
from span.backends.executor import name_inputs
from tests.support.known_failures import assert_known_failures
from tests.support.matching import assert_matches, bound_for
from tests.support.onnx_cases import node_cases
from tests.support.shared_models import load_model, model_inputs, model_path, runnable

pytest.importorskip("onnxruntime")
import onnxruntime

from tests.support.exporting import checked_export

pytestmark = pytest.mark.conformance


# For each reason, a part of the message and the cases that fail with it.
_REFUSALS = {
    # The import refuses these.
    "only the other branch was imported": ["affine_grid_3d_align_corners_expanded"],
    "disagree on the divisor": ["averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"],
    # These ops have only a NumPy kernel.
    "no operator for decode_image": [
        f"image_decoder_decode_{kind}"
        for kind in [
            "jpeg_rgb",
            "jpeg_grayscale",
            "jpeg_bgr",
            "jpeg2k_rgb",
            "bmp_rgb",
            "png_rgb",
            "tiff_rgb",
            "webp_rgb",
            "pnm_rgb",
        ]
    ],
    "no operator for regex_full_match": ["regex_full_match_basic", "regex_full_match_email_domain"],
    "no operator for string_split": [
        f"string_split_{kind}"
        for kind in [
            "basic",
            "maxsplit",
            "consecutive_delimiters",
            "empty_string_delimiter",
            "no_delimiter",
            "empty_tensor",
        ]
    ],
    "no operator for change_case": ["strnormalizer_export_monday_insensintive_upper_twodim"],
    # onnxruntime has no kernel for these types.
    "no Pad for string": [
        f"strnormalizer_export_monday_{kind}"
        for kind in ("casesensintive_nochangecase", "casesensintive_lower", "casesensintive_upper", "empty_output")
    ],
    "no TopK for uint64": ["top_k_uint64"],
    "implementation for BitCast": ["cast_e8m0_FLOAT_to_FLOAT8E8M0", "cast_e8m0_FLOAT16_to_FLOAT8E8M0"],
    "implementation for Cast": [
        *("dequantizelinear_float4e2m1", "quantizelinear_float4e2m1"),
        *(
            form.format(types)
            for form in ("cast_{}", "castlike_{}", "castlike_{}_expanded")
            for types in (
                "FLOAT4E2M1_to_FLOAT",
                "FLOAT4E2M1_to_FLOAT16",
                "FLOAT_to_FLOAT4E2M1",
                "FLOAT16_to_FLOAT4E2M1",
            )
        ),
    ],
}
# These cases ask for a relative precision near zero, which onnxruntime's kernels lack. They must still be right
# to a millionth of their largest value, or of 1.
_NEAR_ZERO = "is off only near zero"
_IMPRECISE = [
    *(f"dft{kind}{opset}" for kind in ("", "_axis", "_inverse", "_rfft", "_irfft") for opset in ("", "_opset19")),
    *("stft", "stft_with_window", "geglu_tanh", "geglu_tanh_expanded"),
    *(f"logsoftmax_small_log_probability_float{bits}_axis_{axis}" for bits in (32, 64) for axis in (0, 1, -1)),
    *(
        f"sce_small_loss_float{bits}_{reduction}{form}"
        for bits in (32, 64)
        for reduction in ("none", "sum", "mean")
        for form in ("", "_expanded")
    ),
]
KNOWN_CASES = {f"test_{name}": part for part, names in {**_REFUSALS, _NEAR_ZERO: _IMPRECISE}.items() for name in names}
KNOWN_MODELS = {
    # Its outputs on noise are all below 1e-8, which onnxruntime's Sigmoid does not resolve.
    "tflite/selfie_segmentation_fp16.tflite": _NEAR_ZERO,
    # A step's difference reorders boxes of nearly equal score.
    "tflite/ssd_mobilenet_v1_uint8.tflite": "off by",
    # Each of its 30 layers is within one step of the integer result, and those add up to seven, where six are allowed.
    "tflite/yamnet.tflite": "off by 0.02",
}


def failures_among(items, check):
    """The reason for each item that is refused or does not match. Any other error is a fault of ours."""
    failures = {}
    for item in items:
        try:
            check(item)
        except (span.SpanError, AssertionError) as error:
            failures[item] = " ".join(str(error).split())[:300]
    print(f"\n{len(items) - len(failures)} of {len(items)} match")
    return failures


@contextlib.contextmanager
def telling_imprecision(outputs, expected):
    """Gives a mismatch a message of its own if it is no more than rounding of the largest value."""
    try:
        yield
    except AssertionError as error:
        for actual, wanted in zip(outputs, expected, strict=True):
            if not isinstance(wanted, np.ndarray) or wanted.dtype.kind != "f":
                raise
            if actual.shape != wanted.shape or not np.allclose(actual, wanted, 0, 1e-6 * np.abs(wanted).max(initial=1)):
                raise
        raise AssertionError(f"it {_NEAR_ZERO}") from error


def check_model(file):
    """Runs the export in a plain session, against the source file if that is ONNX too, and else against the
    NumPy target, which the importers' tests hold to the source framework."""
    mod, inputs = load_model(file), model_inputs(file)
    session = onnxruntime.InferenceSession(checked_export(mod).SerializeToString())
    named = name_inputs(mod, (), inputs)
    values = [*(named[name] for name in mod.inputs), *(state.initial for state in mod.state.values())]
    outputs = session.run(None, dict(zip((given.name for given in session.get_inputs()), values, strict=True)))
    expected = span.run(mod, inputs)
    if file.endswith(".onnx"):
        source = onnxruntime.InferenceSession(model_path(file)).run(None, inputs)
        # A ZipMap gives dictionaries, which are imported as a tensor.
        expected = [
            theirs if isinstance(theirs, np.ndarray) else ours for theirs, ours in zip(source, expected, strict=True)
        ]
    with telling_imprecision(outputs := outputs[: len(mod.outputs)], expected):
        assert_matches(outputs, expected, bound_for(mod, in_qdq_form=True))


def check_case(name):
    case = node_cases()[name]
    mod = case.imported()
    checked_export(mod)
    outputs = span.run(mod, case.inputs, target="onnxruntime")
    if case.random:
        assert [(x.shape, x.dtype) for x in outputs] == [(x.shape, x.dtype) for x in case.expected]
    else:
        with telling_imprecision(outputs, case.expected):
            case.check(outputs)


def test_real_models():
    assert_known_failures(failures_among(runnable(), check_model), KNOWN_MODELS, runnable())


def test_node_cases():
    assert_known_failures(failures_among(node_cases(), check_case), KNOWN_CASES, node_cases())
