"""Operators whose meaning is easy to get wrong. The conformance suite holds the rest to OpInfo."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import span
from tests.support.importing import op_names
from tests.support.matching import Ulps
from tests.support.pytorch_checks import Function, check, importer, prepared, tensor

I32, U8 = torch.tensor([10, -10, 7, -7], dtype=torch.int32), torch.tensor([0, 3, 200, 255], dtype=torch.uint8)
ROWS, COLUMNS = torch.tensor([[2], [-1]]), torch.tensor([0, 3, 1])


def test_avg_pool_with_a_divisor():
    check(nn.AvgPool2d(2, divisor_override=1).eval(), tensor(1, 2, 2, 2), readers=["traced", "exported"])


def test_avg_pool_whose_last_window_would_start_in_the_padding():
    mod = check(nn.AvgPool2d(2, 2, 1, ceil_mode=True).eval(), tensor(1, 3, 17, 17), readers=["traced", "exported"])
    assert next(iter(mod.outputs.values())).shape == (1, 3, 9, 9)


@pytest.mark.parametrize("mode", ["floor", "trunc", None])
def test_integer_division(mode):
    check(lambda a, b: torch.div(a, b, rounding_mode=mode), I32, torch.tensor([3, 3, 2, 2], dtype=torch.int32))


@pytest.mark.parametrize("reader", ["traced", "exported"])
def test_type_promotion(reader):
    def function(i, u, h, d):
        b = i > 0
        with_numbers = i + 1, i * 0.5, 2**u, u - 7, b + True, b * 3, h * 1e-8 * 1e7, i % -3, 1 - u
        with_tensors = i + u, i * h, h + d, i + d, u + i[0], b + b, i / u.clamp(min=1), torch.where(b, i, 0.5)
        return *with_numbers, *with_tensors, u.sum(), b.cumsum(0), i.abs().sqrt(), torch.cat([u, h]), i.clamp(0.5, 8)

    inputs = I32, U8, tensor(4).half(), torch.tensor(1.5, dtype=torch.float64)
    check(function, *inputs, readers=[reader], tolerance=Ulps(2))


SUBSCRIPTS = [
    (ROWS, COLUMNS),
    (slice(None), ROWS, COLUMNS),
    (ROWS, slice(1, None), COLUMNS),
    (..., COLUMNS, None),
    (1, slice(None), ROWS),
    (slice(None), torch.tensor([True, False, True, True]), COLUMNS),
]


@pytest.mark.parametrize("subscript", SUBSCRIPTS)
def test_advanced_indexing(subscript):
    def function(x):
        y = x.clone()
        y[subscript] = x[subscript] * 2 + 1
        return x[subscript], y

    check(function, tensor(3, 4, 5), input_infos=[("x", ("n", 4, 5))])


def test_empty_tensors():
    def function(x, nothing):
        joined = torch.cat([x, nothing, torch.zeros(0)], -2)
        return joined, nothing.sum(0), nothing.t() @ nothing, nothing.softmax(-1), x[2:1].flatten(), nothing.any()

    check(function, tensor(3, 5), tensor(0, 5))


@pytest.mark.parametrize(
    "layer",
    [
        nn.LSTM(5, 4, 2, batch_first=True, bidirectional=True),
        nn.LSTM(5, 4, 2, bias=False, proj_size=3),
        nn.GRU(5, 4, 2, bidirectional=True),
        nn.RNN(5, 4, nonlinearity="relu"),
    ],
)
def test_recurrent_layers_are_never_unrolled(layer):
    mod = check(layer.eval(), tensor(3, 2, 5), input_infos=[("x", ("a", "b", 5))], also=[(tensor(7, 3, 5),)])
    assert len(mod.exprs()) < 300


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_recurrent_cells(cell):
    check(cell(5, 4).eval(), tensor(3, 5))


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 4, bidirectional=True)

    def forward(self, x, lengths):
        packed, (h, _) = self.lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return nn.utils.rnn.pad_packed_sequence(packed, padding_value=0.5)[0], h


def test_packed_sequences():
    x, other = tensor(6, 3, 5), torch.tensor([4, 1, 3])
    check(Packed().eval(), x, torch.tensor([2, 6, 3]), readers=["traced", "scripted"], also=[(x, other)])


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 11, batch_first=True)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x, padding):
        x = self.layer(x, src_key_padding_mask=padding)
        return self.attention(x, x, x, key_padding_mask=padding)


@pytest.mark.parametrize("gradients", [True, False])
@pytest.mark.parametrize("reader", ["traced", "scripted"])
def test_transformer_layers_fused_or_not(reader, gradients):
    with torch.set_grad_enabled(gradients):
        check(Encoder().eval(), tensor(2, 3, 8), torch.tensor([[0, 0, 0], [0, 0, 1]]).bool(), readers=[reader])


def test_the_ir_reads_like_the_model():
    def function(x, w):
        x = F.layer_norm(F.linear(x, w), [5])
        return F.gelu(F.scaled_dot_product_attention(x, x, x, is_causal=True))

    mod = check(function, tensor(2, 3, 5), tensor(5, 5))
    assert op_names(mod) == ["linear", "layer_norm", "attention", "gelu"]


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
def test_interpolation(mode):
    def function(x):
        scaled = [F.interpolate(x, scale_factor=scale, mode=mode) for scale in (2, 0.6, 1.05, 2.1, 17.3)]
        return *scaled, F.interpolate(x, size=(4, 9), mode=mode)

    check(function, tensor(1, 2, 5, 7))
    check(function, tensor(1, 2, 5, 7), input_infos=[("x", (1, 2, "h", "w"))])


def test_spectrograms_and_complex_numbers():
    def function(x):
        window = torch.hann_window(12)
        spectrum = torch.stft(x, 16, 4, 12, window, return_complex=True)
        turned = torch.view_as_complex(torch.view_as_real(spectrum) * 2) * torch.polar(x[0, 0].abs(), x[0, 1])
        back = torch.istft(turned, 16, 4, 12, window, length=37)
        return spectrum.abs(), back, torch.fft.rfft2(x, norm="ortho"), torch.fft.ifft(x, 5), torch.fft.ihfft(x)

    check(function, tensor(2, 37))


def test_random_operators_have_torchs_distributions():
    def function(x):
        return F.dropout(x, 0.25, True), x.clone().exponential_(2.0), torch.randint_like(x, 2, 5), torch.normal(x, 3.0)

    ones = torch.ones(40_000)
    mod, _ = importer(prepared("traced", Function(function), [ones]), [ones])()
    moments = [moment for draws in span.run(mod, [ones]) for moment in (draws.mean(), draws.var())]
    assert moments == pytest.approx([1, 1 / 3, 0.5, 0.25, 3, 2 / 3, 1, 9], rel=0.12)


def test_linear_algebra_and_special_functions():
    def function(x):
        square = x @ x.mT + torch.eye(3)
        factors = (
            torch.linalg.cholesky(square),
            *torch.linalg.lu(x),
            torch.linalg.pinv(x),
            torch.linalg.eigvalsh(square),
        )
        return *factors, square.inverse(), *square.slogdet(), torch.matrix_exp(square), x.lgamma(), x.erfc()

    check(function, tensor(2, 3, 5))


def test_cross_entropy_with_a_symbolic_batch():
    def function(x, target):
        return F.cross_entropy(x, target, x[0].abs(), ignore_index=2, label_smoothing=0.1)

    check(function, tensor(4, 5), torch.tensor([0, 2, 4, 1]), input_infos=[("x", ("n", 5)), ("y", (("n",), "int64"))])


def test_singular_vectors_are_refused():
    check(lambda x: torch.linalg.svd(x)[1], tensor(3, 5))
    with pytest.raises(span.UnsupportedOpError, match="signs of singular vectors"):
        check(lambda x: tuple(torch.linalg.svd(x)), tensor(3, 5))


def test_grouped_products():
    """The second group is empty."""
    weight, ends = tensor(3, 8, 4), torch.tensor([2, 2, 5], dtype=torch.int32)
    check(lambda x: torch._grouped_mm(x, weight, ends), tensor(5, 8), readers=["traced"])
    check(lambda x: torch._grouped_mm(x, weight), tensor(3, 4, 8), readers=["traced"])
