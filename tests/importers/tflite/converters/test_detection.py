import numpy as np
import pytest
from flatbuffers import flexbuffers

import span
from importers import from_tflite
from tests.support.matching import assert_matches, sample
from tests.support.tflite_building import apply, build, check, fed_values, feed
from tests.support.tflite_reference import Reference

CORNERS = sample(40, 2, low=0)
BOXES, SCORES = np.hstack([CORNERS, CORNERS + 0.5]), sample(40, low=0)


def post_process(**changes):
    options = {"num_classes": 3, "max_detections": 7, "max_classes_per_detection": 1, "nms_iou_threshold": 0.3}
    options |= {"nms_score_threshold": 0.2, "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0} | changes
    operands = (
        feed(sample(1, 40, 6)),
        feed(sample(1, 40, 4, low=0)),
        np.hstack([CORNERS, sample(40, 2, low=0.3, high=0.6)]),
    )
    return apply(
        "TFLite_Detection_PostProcess", *operands, out=["float32"] * 4, custom=bytes(flexbuffers.Dumps(options))
    )


@pytest.mark.parametrize("limit", [3, 30])
def test_non_max_suppression(limit):
    operands = feed(BOXES), feed(SCORES), limit, 0.4, 0.2
    check(apply("NON_MAX_SUPPRESSION_V4", *operands, out=["int32", "int32"]))
    for sigma in (0.0, 0.3):
        check(apply("NON_MAX_SUPPRESSION_V5", *operands, sigma, out=["int32", "float32", "int32"]))


def test_an_overlap_at_the_threshold_is_suppressed():
    boxes = feed(np.float32([[0, 0, 1, 1], [0, 0, 1, 2]]))
    check(apply("NON_MAX_SUPPRESSION_V4", boxes, feed(SCORES[:2]), 2, 0.5, 0.0, out=["int32", "int32"]))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"num_classes": 4, "max_classes_per_detection": 2, "max_detections": 5},
        {"use_regular_nms": True, "detections_per_class": 2},
        {"use_regular_nms": True, "nms_score_threshold": 0.97},
    ],
)
def test_detection_post_process(changes):
    mod = check(post_process(**changes))
    assert all(type_.static_shape for type_ in mod.outputs.values())


def test_unused_detections_are_zero():
    outputs = post_process(nms_score_threshold=0.98)
    content, inputs = build(outputs), fed_values(outputs)
    *actual, count = span.run(from_tflite(content)[0], inputs)
    *expected, expected_count = Reference(content)(inputs)
    found = int(count[0])
    assert count == expected_count and 0 < found < 7
    # LiteRT leaves the rest of its buffers unwritten.
    assert_matches([x[:, :found] for x in actual], [x[:, :found] for x in expected])
    assert not any(x[:, found:].any() for x in actual)
