import pytest

import span
from span.ir.dtypes import as_dtype


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("float16", ["fp16", "FP16", "f16", "half", "Float16", "float-16", "torch.half", "np.float16", " fp16 "]),
        ("bfloat16", ["bf16", "BF16", "bfloat_16", "torch.bfloat16"]),
        ("float32", ["fp32", "f32", "f4", "<f4", "torch.float", "tf.float32"]),
        ("float64", ["fp64", "double", "f8"]),
        ("float8_e4m3fn", ["fp8_e4m3fn"]),
        ("int8", ["INT8"]),
    ],
)
def test_the_usual_spellings_of_a_dtype(name, spellings):
    assert {as_dtype(spelling).name for spelling in spellings} == {name}


def test_a_spelling_with_several_meanings_is_refused():
    with pytest.raises(span.TypeCheckError, match="'fp8' is not a dtype"):
        as_dtype("fp8")
