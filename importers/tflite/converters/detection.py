"""Non-maximum suppression, and the post-processing of SSD detectors. Results are padded with zeros."""

import numpy as np

from importers.common.soft_suppression import soft_suppression
from importers.common.static import static
from importers.tflite.converters.quantization import in_floats
from importers.tflite.converters.table import converter, plain
from importers.tflite.nodes import Node
from span import ops
from span.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64
from span.ir.expr import Expr, const
from span.ops.fourier import fit_length
from span.ops.shapes import Size, index_scalar


def _just_below(threshold: float) -> Expr:
    """Turns a strict comparison with the threshold into one that also holds at it."""
    return const(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def _padded(x: Expr, length: Size) -> Expr:
    """`x` with exactly `length` rows, which its type then says."""
    rest = [0] * (x.rank - 1)
    padded = ops.pad(x, [0, *rest], [length - ops.size(x, 0), *rest])
    return ops.reshape(padded, [length, *ops.sizes(x)[1:]])


@plain("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    boxes: Expr, scores: Expr, limit: Expr, max_overlap: Expr, min_score: Expr, sigma: Expr | None = None
) -> list[Expr]:
    """Unlike TensorFlow's, this kernel also drops a box whose overlap equals the threshold."""
    if sigma is not None and static(sigma, "its sigma") > 0:
        kept, kept_scores = soft_suppression(boxes, scores, limit, min_score, sigma, max_overlap)
    else:
        overlap = _just_below(float(static(max_overlap, "its overlap threshold")))
        kept = ops.non_max_suppression(boxes, scores, limit, overlap, min_score)
        kept_scores = ops.gather(scores, kept, axis=0)
    columns = [ops.cast(kept, INT32)] if sigma is None else [ops.cast(kept, INT32), kept_scores]
    count = ops.cast(index_scalar(ops.size(kept, 0)), INT32)
    return [*(_padded(column, index_scalar(limit)) for column in columns), count]


def _decoded(encodings: Expr, anchors: Expr, scales: list[float]) -> Expr:
    """Corners, from each box's centre and size relative to its anchor's. The kernel works in float64."""
    shift, growth = ops.split(ops.cast(encodings, FLOAT64) / np.array(scales, FLOAT32).astype(FLOAT64), 2, -1)
    anchor_centre, anchor_size = ops.split(ops.cast(anchors, FLOAT64), 2, -1)
    centre = ops.cast(shift * anchor_size + anchor_centre, FLOAT32)
    half = ops.cast(0.5 * ops.exp(growth) * anchor_size, FLOAT32)
    return ops.concat([centre - half, centre + half], -1)


@converter(
    "TFLite_Detection_PostProcess",
    ignored=["_output_quantized", "_output_types", "_support_output_type_float_in_quantized_op"],
)
def detection_post_process(
    encodings: Expr,
    predictions: Expr,
    anchors: Expr,
    *,
    num_classes: int,
    max_detections: int,
    max_classes_per_detection: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
    node: Node,
) -> list[Expr]:
    """Boxes, classes, scores and their count, for one image. A column before the classes is the background."""
    corners = ops.slice_axis(ops.squeeze(in_floats(encodings, node, 0), axes=[0]), 1, 0, 4)
    boxes = _decoded(corners, in_floats(anchors, node, 2), [y_scale, x_scale, h_scale, w_scale])
    scores = ops.slice_axis(ops.squeeze(in_floats(predictions, node, 1), axes=[0]), 1, -num_classes)

    def suppressed(column: Expr, limit: int) -> Expr:
        thresholds = const(nms_iou_threshold), _just_below(nms_score_threshold)
        return ops.non_max_suppression(boxes, column, const(limit), *thresholds)

    if use_regular_nms:

        def add_class(column: Expr, found: Expr) -> list[Expr]:
            rows = suppressed(ops.select(scores, 1, column), min(detections_per_class, max_detections))
            return [column + 1, ops.concat([found, rows * num_classes + column])]

        start = [const(0), const([], INT64)]
        found = ops.while_loop(lambda column, _: ops.less(column, num_classes), add_class, start)[1]
        count: Expr = ops.minimum(index_scalar(ops.size(found, 0)), max_detections)
        best, order = ops.top_k(ops.gather(ops.reshape(scores, [-1]), found, axis=0), count)
        chosen = ops.gather(found, order, axis=0)
        columns = [ops.gather(boxes, chosen // num_classes, axis=0), ops.cast(chosen % num_classes, FLOAT32), best]
    else:
        rows = suppressed(ops.reduce_max(scores, axes=[1]), max_detections)
        count, each = index_scalar(ops.size(rows, 0)), min(max_classes_per_detection, num_classes)
        best, classes = ops.top_k(ops.gather(scores, rows, axis=0), each)
        repeated = ops.tile(ops.expand_dims(ops.gather(boxes, rows, axis=0), axes=[1]), [1, each, 1])
        columns = [_spread(x, max_classes_per_detection) for x in (repeated, ops.cast(classes, FLOAT32), best)]
    length = max_detections * max_classes_per_detection
    padded = [ops.expand_dims(_padded(column, length), axes=[0]) for column in columns]
    return [*padded, ops.reshape(ops.cast(count, FLOAT32), [1])]


def _spread(x: Expr, slots: int) -> Expr:
    """One row for each of a detection's slots, from (detections, classes, ...)."""
    return ops.reshape(fit_length(x, 1, slots), [ops.size(x, 0) * slots, *ops.sizes(x)[2:]])
