import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.tensorflow_graphs import (
    check,
    check_both,
    tf,
)

raw = tf.raw_ops
X = sample(2, 7, 10, 3)
SIZES = [(13, 4), (1, 25), (14, 5)]


@pytest.mark.parametrize("flags", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
@pytest.mark.parametrize("resize", ["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic"])
def test_resize(resize, flags):
    check_both(lambda x: [getattr(raw, resize)(images=x, size=size, **flags) for size in SIZES], X)


def test_resizing_integers_to_a_computed_size():
    check(
        lambda x, size: [tf.image.resize(x, size), tf.image.resize(x, size, "nearest")],
        (X * 99).astype("i"),
        np.int32([9, 4]),
    )


@pytest.mark.parametrize("align", [False, True])
def test_resize_by_area(align):
    check_both(lambda x: [raw.ResizeArea(images=x, size=size, align_corners=align) for size in SIZES], X)


@pytest.mark.parametrize(
    "kernel", ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]
)
def test_scale_and_translate(kernel):
    options = {"size": [13, 5], "scale": [1.7, 0.45], "translation": [1.2, -0.3], "kernel_type": kernel}
    check(
        lambda x: [raw.ScaleAndTranslate(images=x, antialias=flag, **options) for flag in (False, True)],
        X,
        dynamic=True,
    )


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(4, 5), (1, 3)])
def test_crop_and_resize(method, size):
    boxes = np.float32([[0.1, 0.2, 0.8, 0.7], [0.9, 1.0, 0.0, 0.3], [-0.2, 0.5, 1.3, 1.1]])
    check_both(lambda x, b, i: tf.image.crop_and_resize(x, b, i, size, method, -7), X, boxes, np.int32([1, 0, 1]))


def boxes_of(*shape):
    corners = sample(*shape, 2, low=-0.1, high=0.7)
    return np.concatenate([corners, corners + sample(*shape, 2, low=0.2, high=0.6, seed=1)], -1)


BOXES, SCORES = boxes_of(31), sample(31, low=0)


def test_non_max_suppression():
    def function(boxes, scores):
        common = {"boxes": boxes, "scores": scores, "max_output_size": 20, "iou_threshold": 0.3}
        return [
            raw.NonMaxSuppression(**common),
            raw.NonMaxSuppressionV2(**common),
            raw.NonMaxSuppressionV3(**common, score_threshold=0.5),
            raw.NonMaxSuppressionV4(**common, score_threshold=0.5, pad_to_max_output_size=True),
        ]

    check_both(function, BOXES, SCORES)


@pytest.mark.parametrize("sigma", [0.0, 0.2])
def test_soft_non_max_suppression(sigma):
    check(lambda b, s: tf.image.non_max_suppression_with_scores(b, s, 25, 0.3, 0.2, sigma), BOXES, SCORES)


def test_padded_non_max_suppression_which_is_written_as_loops():
    def function(boxes, scores):
        return tf.image.non_max_suppression_padded(boxes, scores, 9, 0.3, 0.2, True, tile_size=8)

    check(function, BOXES, SCORES)


@pytest.mark.parametrize(("box_classes", "pad_per_class", "total"), [(1, False, 7), (3, True, 40), (3, False, 40)])
def test_combined_non_max_suppression(box_classes, pad_per_class, total):
    def function(boxes, scores):
        return tf.image.combined_non_max_suppression(boxes, scores, 4, total, 0.3, 0.6, pad_per_class, total == 7)

    check_both(function, boxes_of(2, 11, box_classes), sample(2, 11, 3, low=0), dynamic=[0])


def test_colours():
    pixels = np.concatenate([np.abs(X), np.abs(X).round()])
    check(lambda x: [tf.image.rgb_to_hsv(x), tf.image.hsv_to_rgb(x), tf.image.adjust_contrast(x, 1.7)], pixels)


@pytest.mark.parametrize("interpolation", ["NEAREST", "BILINEAR"])
@pytest.mark.parametrize("fill_mode", ["CONSTANT", "NEAREST"])
def test_projective_transform(interpolation, fill_mode):
    def function(x, transforms):
        options = {"output_shape": [9, 6], "fill_value": 0.4, "interpolation": interpolation, "fill_mode": fill_mode}
        return raw.ImageProjectiveTransformV3(images=x, transforms=transforms, **options)

    check_both(function, X, np.float32([[0.93, 0.31, -1.27, -0.22, 1.13, 0.41, 0.013, -0.021]]))
