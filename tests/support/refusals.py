"""Everything that each back end may refuse of what the importers' tests build, and why. Any other refusal fails."""

import re

_TEXT = "change_case|format_number|parse_number|regex_full_match|string_split"

KNOWN_REFUSALS = {
    "c": {
        r"C needs static shapes": "its arena is planned ahead, so every size must be known",
        r"C has no type for (string|float8_e4m3fn|float8_e8m0fnu)$": "C has no such type, and we write none",
        r"C cannot handle (determinant|svd)\(": "it has no library of linear algebra",
        r"(C|the target) cannot handle special_function(_of_two)?\(": "the C library lacks these functions",
        r"C cannot handle random_uniform\(": "it has no random number generator",
    },
    "onnxruntime": {
        rf"it has no operator for ({_TEXT})$": "the export does not write operators on text",
        r"it has no operator for decode_image$": "the export does not write decoders of images",
        r"it has no operator for (solve|svd)$": "ONNX has no such linear algebra",
        r"it has no operator for special_function_of_two$": "ONNX lacks these functions",
        r"ONNX export cannot handle special_function\(": "ONNX lacks these functions",
        r"Could not find an implementation for BitCast": "onnxruntime has no BitCast to float8_e8m0",
    },
    "torch": {
        r"cannot handle \w+\(.*, string\]": "torch has no tensors of strings",
        r"cannot handle format_number\(": "torch has no tensors of strings",
        r"cannot handle decode_image\(": "torch has no decoder of images",
        r"cannot handle (cholesky|solve|svd)\(": "the target has no kernels for these",
        r"cannot handle bitcast\(Tensor\[.*, uint8\]": "float8_e8m0 is held as a wider float, which has other bits",
    },
}


def assert_known_refusal(target, error):
    """`error`, a `TargetError`, names a span and is on the list of `target`."""
    assert error.span is not None, f"a refusal names no span: {error}"
    listed = any(re.search(pattern, error.message) for pattern in KNOWN_REFUSALS.get(target, ()))
    assert listed, f"{target} refuses what it is not known to: {error}"
