"""The neural network ops, against torch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import span
from span import ops
from span.ir.expr import unpack
from span.ops import convolution
from tests.support.matching import sample
from tests.support.op_checks import check_op

IMAGE = sample(2, 4, 9, 7)


def in_torch(function, *arrays):
    with torch.no_grad():
        return function(*map(torch.from_numpy, arrays)).numpy()


def check_both_layouts(build, x, expected):
    check_op(lambda x: build(x, False), [x], expected)
    check_op(lambda x: build(x, True), [np.moveaxis(x, 1, -1)], np.moveaxis(expected, 1, -1))


@pytest.mark.parametrize(("groups", "features"), [(1, 6), (2, 6), (4, 4), (4, 8)])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), ((2, 1), (1, 2))])
def test_conv(groups, features, stride, dilation):
    weight, bias = sample(features, 4 // groups, 3, 2), sample(features)
    expected = in_torch(
        lambda x, w, b: F.conv2d(F.pad(x, (0, 2, 1, 0)), w, b, stride, 0, dilation, groups), IMAGE, weight, bias
    )
    options = {"strides": stride, "dilations": dilation, "padding": [(1, 0), (0, 2)], "groups": groups}
    check_both_layouts(lambda x, last: ops.conv(x, weight, bias, channels_last=last, **options), IMAGE, expected)


def test_a_large_conv_is_done_in_bands(monkeypatch):
    monkeypatch.setattr(convolution, "_LARGEST_PATCH_MATRIX", 700)
    weight = sample(3, 4, 3, 3)
    expected = in_torch(lambda x, w: F.conv2d(x, w, padding=1), IMAGE, weight)
    check_both_layouts(lambda x, last: ops.conv(x, weight, padding="same", channels_last=last), IMAGE, expected)


def test_conv_of_an_empty_batch_and_of_integers():
    check_op(lambda x: ops.conv(x, sample(3, 4, 3, 3)), [sample(0, 4, 5, 5)], sample(0, 3, 3, 3))
    x, weight = (sample(*shape, low=-128, high=128, dtype="int32") for shape in [(1, 3, 9), (2, 3, 4)])
    check_op(ops.conv, [x, weight], in_torch(F.conv1d, x.astype("int64"), weight.astype("int64")).astype("int32"))


@pytest.mark.parametrize("groups", [1, 2])
def test_conv_transpose_with_output_padding(groups):
    weight, bias = sample(4, 3, 3, 2), sample(3 * groups)
    expected = in_torch(lambda x, w, b: F.conv_transpose2d(x, w, b, 2, (1, 0), 1, groups, (2, 1)), IMAGE, weight, bias)
    options = {"strides": 2, "padding": [(1, 0), (0, -1)], "dilations": (2, 1), "groups": groups}
    check_both_layouts(
        lambda x, last: ops.conv_transpose(x, weight, bias, channels_last=last, **options), IMAGE, expected
    )


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(("window", "stride", "padding"), [(2, 2, 1), (3, 2, 1), ((2, 3), (3, 2), 0)])
def test_pooling(window, stride, padding, ceil_mode):
    options = {"window": window, "strides": stride, "padding": padding, "ceil_mode": ceil_mode}
    largest, where = F.max_pool2d(torch.from_numpy(IMAGE), window, stride, padding, 1, ceil_mode, True)
    check_both_layouts(lambda x, last: ops.max_pool(x, channels_last=last, **options), IMAGE, largest.numpy())
    check_both_layouts(lambda x, last: ops.argmax_pool(x, channels_last=last, **options), IMAGE, where.numpy())
    for counted in (False, True):
        mean = F.avg_pool2d(torch.from_numpy(IMAGE), window, stride, padding, ceil_mode, counted).numpy()
        options["count_padding"] = counted
        check_both_layouts(lambda x, last: ops.avg_pool(x, channels_last=last, **options), IMAGE, mean)


def test_normalisations():
    scale, bias, mean, variance = sample(4), sample(4, seed=1), sample(4, seed=2), sample(4, low=0.1)
    check_op(
        lambda x: ops.batch_norm(x, scale, bias, mean, variance, axis=1, epsilon=0.01),
        [IMAGE],
        in_torch(lambda x, *p: F.batch_norm(x, *p, eps=0.01), IMAGE, mean, variance, scale, bias),
    )
    check_op(
        lambda x: ops.group_norm(x, scale, bias, groups=2, epsilon=0.01),
        [IMAGE],
        in_torch(lambda x, *p: F.group_norm(x, 2, *p, eps=0.01), IMAGE, scale, bias),
    )
    plane = sample(9, 7)
    check_op(
        lambda x: ops.layer_norm(x, plane, -plane, axes=[-2, -1], epsilon=0.01),
        [IMAGE],
        in_torch(lambda x, w: F.layer_norm(x, (9, 7), w, -w, 0.01), IMAGE, plane),
    )
    check_op(
        lambda x: ops.rms_norm(x, axes=[3], epsilon=0.01),
        [IMAGE],
        in_torch(lambda x: F.rms_norm(x, (7,), eps=0.01), IMAGE),
    )
    check_op(lambda x: ops.variance(x, axes=[0, 2], correction=1), [IMAGE], IMAGE.var((0, 2), ddof=1))


def test_attention_with_a_row_that_sees_nothing():
    query, key, value, mask = sample(2, 3, 4), sample(2, 5, 4), sample(2, 5, 6), sample(3, 5) > 0
    mask[1] = False
    check_op(
        ops.attention, [query, key, value, mask], in_torch(F.scaled_dot_product_attention, query, key, value, mask)
    )
    causal = in_torch(lambda *a: F.scaled_dot_product_attention(*a, is_causal=True, scale=0.3), query, key, value)
    check_op(lambda *a: ops.attention(*a, causal=True, scale=0.3), [query, key, value], causal)


@pytest.mark.parametrize("layer", [torch.nn.LSTM, torch.nn.GRU])
@pytest.mark.parametrize("reverse", [False, True])
def test_recurrent_layers_with_unequal_lengths(layer, reverse):
    torch.manual_seed(0)
    x, lengths, module = sample(5, 3, 4), np.array([5, 2, 4]), layer(4, 6, bidirectional=True).requires_grad_(False)
    packed, last = module(
        torch.nn.utils.rnn.pack_padded_sequence(torch.from_numpy(x), lengths.tolist(), enforce_sorted=False)
    )
    outputs = torch.nn.utils.rnn.pad_packed_sequence(packed)[0].chunk(2, -1)[reverse]
    weight, recurrence, bias, recurrent_bias = (p.numpy() for p in module.all_weights[reverse])
    zeros = np.zeros((3, 6), "float32")

    def build(x, lengths):
        if layer is torch.nn.LSTM:
            return unpack(
                ops.lstm(x, weight, recurrence, bias + recurrent_bias, zeros, zeros, lengths, reverse=reverse)
            )
        return unpack(ops.gru(x, weight, recurrence, bias, recurrent_bias, zeros, lengths, reverse=reverse))

    states = [state[int(reverse)].numpy() for state in (last if isinstance(last, tuple) else [last])]
    check_op(build, [x, lengths], [outputs.numpy(), *states])


@pytest.mark.parametrize("size", [(4, 16), (13, 3)])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"mode": "nearest", "coordinates": "asymmetric"}, {"mode": "nearest"}),
        ({"mode": "nearest", "coordinates": "tf_half_pixel_for_nn"}, {"mode": "nearest-exact"}),
        ({"mode": "linear"}, {"mode": "bilinear"}),
        ({"mode": "linear", "coordinates": "align_corners"}, {"mode": "bilinear", "align_corners": True}),
        ({"mode": "cubic"}, {"mode": "bicubic"}),
        ({"mode": "linear", "antialias": True, "exclude_outside": True}, {"mode": "bilinear", "antialias": True}),
    ],
)
def test_resize(ours, theirs, size):
    check_op(
        lambda x: ops.resize(x, size, axes=[2, 3], **ours),
        [IMAGE],
        in_torch(lambda x: F.interpolate(x, size, **theirs), IMAGE),
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,jk", [(2, 3, 4, 5), (5, 6)]),
        ("abc,cde,e->db", [(2, 3, 4), (4, 5, 6), (6,)]),
        ("iji->j", [(3, 4, 3)]),
        ("i,j", [(3,), (4,)]),
        ("ij,jk->ik", [(3, 1), (4, 5)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [sample(*shape) for shape in shapes]
    check_op(lambda *x: ops.einsum(*x, equation=equation), operands, np.einsum(equation, *operands))


@pytest.mark.parametrize("length", [6, 7, 12])
def test_real_fourier_transforms(length):
    spectrum = np.fft.rfft(IMAGE)
    check_op(ops.rfft, [IMAGE], spectrum)
    check_op(lambda x: ops.irfft(x, length), [spectrum], np.fft.irfft(spectrum, length))


@pytest.mark.parametrize(("ties", "expected"), [("even", [1, 3, -1, 127, 1]), ("away", [2, 3, -2, 127, 1])])
def test_quantize_rounds_ties_as_told_and_saturates(ties, expected):
    x = np.array([0.25, 0.75, -1.25, 900, np.nextafter(np.float32(0.25), 0)], "float32")
    check_op(lambda x: ops.quantize(x, span.const(0.5), np.int8(1), ties=ties), [x], np.array(expected, "int8"))
