"""ONNX's node cases and the public models. Each matches or is refused by span; a wrong number fails."""

import collections

import pytest

import span
from span.backends.executor import first_dynamic_expr
from tests.support.matching import Ulps, assert_matches, bound_for
from tests.support.onnx_cases import node_cases
from tests.support.shared_models import load_model, model_inputs, runnable

pytestmark = pytest.mark.conformance


# By reason, the cases that the target refuses. Every other case must match, unless it is listed below.
REFUSED = {
    "torch has no tensors of strings": """
        ai_onnx_ml_label_encoder_string_int ai_onnx_ml_label_encoder_string_int_no_default
        ai_onnx_ml_label_encoder_tensor_mapping ai_onnx_ml_label_encoder_tensor_value_only_mapping equal_string
        equal_string_broadcast regex_full_match_basic regex_full_match_email_domain regex_full_match_empty
        string_concat string_concat_broadcasting string_concat_empty_string string_concat_utf8
        string_concat_zero_dimensional string_split_basic string_split_consecutive_delimiters
        string_split_empty_string_delimiter string_split_empty_tensor string_split_maxsplit
        string_split_no_delimiter strnormalizer_export_monday_casesensintive_lower
        strnormalizer_export_monday_casesensintive_nochangecase strnormalizer_export_monday_casesensintive_upper
        strnormalizer_export_monday_empty_output strnormalizer_export_monday_insensintive_upper_twodim
    """,
    "torch has no decoder of images": """
        image_decoder_decode_bmp_rgb image_decoder_decode_jpeg2k_rgb image_decoder_decode_jpeg_bgr
        image_decoder_decode_jpeg_grayscale image_decoder_decode_jpeg_rgb image_decoder_decode_png_rgb
        image_decoder_decode_pnm_rgb image_decoder_decode_tiff_rgb image_decoder_decode_webp_rgb
    """,
    "uint64 is held as int64, which orders and divides otherwise": """
        bitshift_right_uint64 div_uint64 greater_equal_uint64 greater_equal_uint64_expanded greater_uint64
        less_equal_uint64 less_equal_uint64_expanded less_uint64 max_uint64 min_uint64 mod_uint64
        pow_types_float32_uint64 top_k_uint64
    """,
    "float8_e8m0 is held as a wider float, which has other bits": """
        cast_e8m0_FLOAT16_to_FLOAT8E8M0 cast_e8m0_FLOAT_to_FLOAT8E8M0
    """,
}
# The suite's tolerance is below one rounding step of float16, and near 0 below one of float32. Which of these cases
# meet it depends on the processor's kernels, so they are held to the bound that their arithmetic has.
ROUNDED_OTHERWISE = {
    **dict.fromkeys(["attention_4d_fp16", "attention_4d_causal_fp16"], Ulps(2, summed=True)),
    **dict.fromkeys(["dft_inverse", "dft_inverse_opset19"], 1e-6),
    **dict.fromkeys([f"geglu{kind}{form}" for kind in ("", "_approximate_none") for form in ("", "_expanded")], 1e-6),
}
# The numpy target does not pass these either; the ONNX importer's suite has the reasons.
NOT_TRIED = [
    "affine_grid_3d_align_corners_expanded",
    "attention_4d_causal_fp16_expanded",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
]


def compiled(backend, mod):
    return backend.evaluate(mod, "vm" if first_dynamic_expr(mod) else "graph")


def outcome(backend, name, case):
    try:
        outputs = compiled(backend, case.imported()).outputs_for(case.inputs, {})
        if name in ROUNDED_OTHERWISE:
            assert_matches(outputs, case.expected, ROUNDED_OTHERWISE[name])
        else:
            case.check(outputs)
    except span.TargetError as error:
        return "refused" if error.span else f"refused with no span: {error}"
    except (span.SpanError, AssertionError) as error:
        return f"wrong: {error}"
    return "match"


def test_node_cases(on_torch):
    cases = {name.removeprefix("test_"): case for name, case in node_cases().items()}
    for name in NOT_TRIED:
        with pytest.raises((span.SpanError, AssertionError)):
            cases[name].run_on("numpy")
    tried = {name: case for name, case in cases.items() if not case.random and name not in NOT_TRIED}
    outcomes = {name: outcome(on_torch, name, case) for name, case in tried.items()}
    print(f"of {len(cases)} cases:", dict(collections.Counter(outcomes.values())))
    failures = {name: found for name, found in outcomes.items() if found != "match"}
    assert failures == {name: "refused" for names in REFUSED.values() for name in names.split()}


@pytest.mark.parametrize("file", runnable())
def test_public_models(on_torch, file):
    """The importers' own tests hold the numpy target to each model's framework."""
    if file.startswith("tensorflow"):
        pytest.importorskip("tensorflow")
    mod = load_model(file)
    ours, reference = compiled(on_torch, mod), span.create_executor("vm", mod).evaluate()
    for seed in range(2):
        inputs = model_inputs(file, seed)
        actual, expected = ours.outputs_for((), inputs), reference.outputs_for((), inputs)
        assert_matches(actual, expected, bound_for(mod))
