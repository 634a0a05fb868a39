"""Each way to choose what stays in float32. One is given a network's name, the SQNR to reach and a limit on its time.

It gives the CPU time of its search, the share of the FLOPs that it keeps, and its file's SQNR on both sets of samples.
"""

import contextlib
import io
from unittest import mock

import numpy as np
import onnx

import span
from benchmarks.precision_search import tools
from benchmarks.precision_search.networks import FOLDER, floats, samples


def _judged(name, model, *, rounding=False):
    given, others = samples(name)
    found = np.split(tools.outputs(model, given + others, rounding=rounding), [len(given)])
    return dict(zip(("given", "others"), map(tools.sqnr, found, tools.expected(name)), strict=True))


def _chosen(name, bound, *twin, **dtype):
    with tools.timed() as row:
        require = [f"sqnr_db>={bound}"]
        choice = span.choose_precision(floats(name), *twin, data=samples(name)[0], require=require, **dtype)
    layers = len({expr.span.node for expr in choice.source.exprs() if isinstance(expr, span.Call)})
    row |= {"status": choice.status, "runs": choice.runs, "layers": layers, "report": str(choice)}
    return choice, row


def ours_float16(name, bound, limit):
    choice, row = _chosen(name, bound, dtype="float16")
    return {**row, "share": choice.kept_share, **_judged(name, span.to_onnx(choice.mod), rounding=True)}


def ours_int8(name, bound, limit):
    """The file that is judged is the real quantiser's, run again with our list."""
    choice, row = _chosen(name, bound, tools.int8(name))
    model = onnx.load(tools.quantise(name, FOLDER / "trial.onnx", choice.exclusions("onnxruntime")))
    return {**row, "share": tools.share_not_in_int8(name, model), **_judged(name, model)}


def ours_nncf(name, bound, limit):
    """NNCF's own search includes its quantising, so this time includes the twin's, and the second with our list."""
    with tools.timed() as first:
        twin = tools.quantise_with_nncf(name)
    choice, row = _chosen(name, bound, twin)
    with tools.timed() as second:
        model = tools.quantise_with_nncf(name, choice.exclusions("onnxruntime")) if choice.kept else twin
    row["seconds"] += first["seconds"] + second["seconds"]
    return {**row, "share": tools.share_not_in_int8(name, model), **_judged(name, model)}


def plain_float16(name):
    from onnxconverter_common import float16

    return _judged(name, float16.convert_float_to_float16(onnx.load(floats(name)), keep_io_types=True), rounding=True)


def plain_int8(name):
    return _judged(name, tools.int8(name))


def plain_nncf(name):
    return _judged(name, tools.nncf_int8(name))


def automatic_mixed_precision(name, bound, limit, *, rounding=True):
    """onnxruntime's tool judges on the CPU, which mostly stays in float32. With `rounding` it is shown true float16.

    It takes one sample, and is given them all. Its answer is the last list that passed, even if it does not finish.
    """
    from onnxconverter_common import auto_mixed_precision as tool
    from onnxconverter_common.float16 import convert_float_to_float16 as convert

    feeds, right, model = samples(name)[0], tools.expected(name)[0], onnx.load(floats(name))
    lists = {"tried": None, "passed": None}
    one_sample = tool.get_tensor_values_using_ort

    def run(candidate, feed, names=None):
        return one_sample(candidate, feed, names) if names else [tools.outputs(candidate, feeds, rounding=rounding)]

    def converted(candidate, node_block_list, **options):
        lists["tried"] = node_block_list
        return convert(candidate, node_block_list=node_block_list, **options)

    def is_good(_, found):
        if (passes := tools.sqnr(found[0], right) >= bound) and lists["tried"] is not None:
            lists["passed"] = lists["tried"]
        return passes

    with (
        mock.patch.object(tool, "get_tensor_values_using_ort", run),
        mock.patch.object(tool.float16, "convert_float_to_float16", converted),
        contextlib.redirect_stdout(io.StringIO()),
        tools.timed(limit) as row,
    ):
        try:
            tool.auto_convert_mixed_precision(model, feeds[0], is_good, keep_io_types=True)
        except ValueError as error:
            row["status"] = str(error)
    if lists["passed"] is None:
        return row
    mixed = convert(onnx.load(floats(name)), node_block_list=lists["passed"], keep_io_types=True)
    return {**row, "share": tools.share_of_nodes(name, set(lists["passed"])), **_judged(name, mixed, rounding=True)}


def _by_local_error(name):
    """The nodes, by the worse SQNR of their weights and of their result, as onnxruntime's debugger measures those."""
    from onnxruntime.quantization import qdq_loss_debug as debugger

    matching = debugger.create_weight_matching(floats(name), tools.int8(name))
    weights = debugger.compute_weight_error(matching, lambda exact, rounded: tools.sqnr(rounded, exact))
    debugger.modify_model_output_intermediate_tensors(tools.int8(name), path := FOLDER / "trial.onnx")
    saved = debugger.collect_activations(str(path), iter(samples(name)[0]))
    matching = debugger.create_activation_matching(saved)
    results = {tensor: tools.sqnr(np.stack(x["post_qdq"]), np.stack(x["pre_qdq"])) for tensor, x in matching.items()}
    scores = {
        node.name: min(
            [weights.get(tensor, np.inf) for tensor in node.input]
            + [results[tensor] for tensor in node.output if tensor in results],
            default=np.inf,
        )
        for node in onnx.load(floats(name)).graph.node
    }
    return sorted(scores, key=lambda node: np.nan_to_num(scores[node], nan=-np.inf))


def local_error(name, bound, limit):
    """Excludes the shortest head of that ranking that is enough, found by bisection with the real quantiser."""
    feeds, right, passing = samples(name)[0], tools.expected(name)[0], None
    with tools.timed(limit) as row:
        ranked = _by_local_error(name)
        failing, passing = 0, len(ranked)
        while passing - failing > 1:
            middle = (failing + passing) // 2
            found = tools.outputs(tools.quantise(name, FOLDER / "trial.onnx", ranked[:middle]), feeds)
            failing, passing = (failing, middle) if tools.sqnr(found, right) >= bound else (middle, passing)
    if passing is None:
        return row
    model = onnx.load(tools.quantise(name, FOLDER / "trial.onnx", ranked[:passing]))
    return {**row, "share": tools.share_not_in_int8(name, model), **_judged(name, model)}


def accuracy_aware(name, bound, limit):
    """NNCF quantises in its own way, which is part of its time, and then restores layers. Once stopped, it has none."""
    feeds, right = samples(name)[0], tools.expected(name)[0]
    power = float(np.square(right, dtype=np.float64).mean())

    def validate(model, numbers):
        numbers = list(numbers)
        errors = np.square(tools.outputs(model, [feeds[at] for at in numbers]) - right[numbers], dtype=np.float64)
        scores = 1 - np.nan_to_num(errors.reshape(len(numbers), -1).mean(1) / power, nan=1e9)
        return float(scores.mean()), scores.tolist()

    model = None
    with tools.nncf_for(name) as (nncf, keywords, advanced), tools.timed(limit) as row:
        restoring = nncf.AdvancedAccuracyRestorerParameters(ranking_subset_size=4, num_ranking_workers=1)
        model = nncf.quantize_with_accuracy_control(
            **keywords,
            validation_dataset=nncf.Dataset(list(range(len(feeds))), feeds.__getitem__),
            validation_fn=validate,
            max_drop=10 ** (-bound / 10),
            advanced_quantization_parameters=advanced,
            advanced_accuracy_restorer_parameters=restoring,
        )
    return row if model is None else {**row, "share": tools.share_not_in_int8(name, model), **_judged(name, model)}
