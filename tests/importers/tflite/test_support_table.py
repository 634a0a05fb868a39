"""Writes docs/support/tflite.md from the converter tables."""

from pathlib import Path

import pytest

from importers.tflite.converters.flex import LIST_OPERATORS
from importers.tflite.converters.table import plain, quantized
from importers.tflite.model import OPERATOR_NAMES

PAGE = Path(__file__).parents[3] / "docs" / "support" / "tflite.md"
# Codes in the schema that stand for no computation.
RESERVED = {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}
CUSTOM = """Convolution2DTransposeBias TFLite_Detection_PostProcess aeq.hadamard_rotation gated_delta_update
gdn_tril_inv moe odml.scaled_dot_product_attention odml.update_external_kv_cache odml.update_kv_cache"""
TEXT = """# TFLite operators

Generated from the converter tables by `pytest -m conformance tests/importers/tflite/test_support_table.py`.

{supported} of the schema's {total} builtin operators have a converter. "Quantised" means that the operator is
also accepted with tensors that have scales. [The importer's page](../importers/tflite.md) has the limits.
A Flex operator is supported where [TensorFlow's op](tensorflow.md) of that name is.

| Operator | Float and plain integer | Quantised |
|---|---|---|
{rows}

## Without a converter

{missing}
"""


def test_every_converter_is_for_an_operator_in_the_schema_or_a_known_custom_one():
    custom = {*plain, *quantized} - set(OPERATOR_NAMES.values())
    assert custom == {*CUSTOM.split(), *LIST_OPERATORS}


@pytest.mark.conformance
def test_write_the_support_table():
    builtin, supported = set(OPERATOR_NAMES.values()) - RESERVED, {*plain, *quantized}
    rows = [
        f"| `{name}`{' (custom)' * (name not in builtin)} | {'yes' * (name in plain)} | {'yes' * (name in quantized)} |"
        for name in sorted(supported, key=lambda name: (name not in builtin, name))
    ]
    missing = ", ".join(f"`{name}`" for name in sorted(builtin - supported))
    PAGE.parent.mkdir(parents=True, exist_ok=True)
    PAGE.write_text(
        TEXT.format(supported=len(supported & builtin), total=len(builtin), rows="\n".join(rows), missing=missing)
    )
    assert len(supported & builtin) >= 190
