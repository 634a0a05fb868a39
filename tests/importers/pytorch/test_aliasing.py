"""Each converter's declaration of shared memory, against what torch does with OpInfo's samples in several layouts.

The importer may say that it does not know. What it claims must be so: that a result is its operand, is in its
operand's memory or is not, is contiguous or is not, and that an operand is left unchanged.
"""

import collections
import functools
import itertools
import warnings

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import span
from importers.common.builder import Refusal
from importers.common.driver import Outputs, import_model
from importers.common.nodes import Unsupported
from importers.common.options import ImportOptions
from importers.pytorch.dtypes import dtype_named, to_array
from importers.pytorch.evaluation.attributes import KnownState
from importers.pytorch.evaluation.evaluator import Evaluator
from importers.pytorch.export.decompositions import decompose
from importers.pytorch.nodes import TorchNode
from importers.pytorch.table import aten
from importers.pytorch.values import Tensor
from tests.support.pytorch_checks import tensor

pytestmark = pytest.mark.filterwarnings("ignore")

SAMPLES = 24
# Converting is slower than running, so of the calls that torch treats alike only these many are converted.
CONVERTED, DECOMPOSED = 4, 1
LARGEST = 5000
UNREACHED = {
    **dict.fromkeys(["aten::numel", "aten::size", "aten::sym_numel", "aten::sym_size"], "gives numbers"),
    **dict.fromkeys(["aten::as_tensor", "aten::tensor"], "only TorchScript has it"),
    "prims::iota": "has no operand",
}


def strided(x):
    return torch.stack([x, x], -1)[..., 0]


def column_major(x):
    backwards = list(range(x.dim()))[::-1]
    return x.permute(backwards).contiguous().permute(backwards)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if x.dim() > 2 else x.contiguous()


def overlapping(x):
    return x[:1].contiguous().expand(x.shape) if x.dim() and len(x) else x


LAYOUTS = [lambda x: x.clone(memory_format=torch.contiguous_format), strided, column_major, channels_last, overlapping]


class Recorder(TorchDispatchMode):
    """In inference mode it sees each operator as a program spells it. It then looks inside the composite ones."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls.append((operator, copied((args, kwargs or {}), LAYOUTS[0])))
        if operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            with self:
                return operator.decompose(*args, **kwargs or {})
        return operator(*args, **kwargs or {})


def copied(value, layout):
    return pytree.tree_map_only(torch.Tensor, lambda x: layout(x.detach().clone()), value)


def tensors(value):
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor | Tensor)]


def is_plain(x):
    return x.layout == torch.strided and 0 < x.numel() <= LARGEST


def observed(operator, args, kwargs):
    """For each result: whether it is contiguous, and how it stands to each operand. Then which operands changed."""
    operands = tensors((args, kwargs))
    before = [x.clone() for x in operands]
    results = tensors(operator(*args, **kwargs))
    facts = [(x.is_contiguous(), tuple(relation(x, operand) for operand in operands)) for x in results]
    changed = [
        to_array(a, copy=False).tobytes() != to_array(b, copy=False).tobytes()
        for a, b in zip(before, operands, strict=True)
    ]
    return tuple(fact if is_plain(x) else None for fact, x in zip(facts, results, strict=True)), tuple(changed)


def relation(result, operand):
    if result is operand:
        return "itself"
    return "view" if result.untyped_storage().data_ptr() == operand.untyped_storage().data_ptr() else "apart"


def possible_relations(result, operand):
    if result is operand:
        return {"itself"}
    itself = {"itself"} if operand in result.all_twins() else set()
    if result.storage is operand.storage:
        return {"view", *itself}
    return {"view", "apart", *itself} if operand.storage in result.storage.all_peers() else {"apart"}


def claimed(node, operator, args, kwargs):
    """The importer's results and operands, with whether it changed each of those. None if it refuses."""
    found = []

    def convert(builder):
        evaluator = Evaluator(builder, KnownState(), decompose)

        def value(held):
            if isinstance(held, torch.Tensor):
                return Tensor.of(span.const(to_array(held, copy=True)), held.is_contiguous())
            if isinstance(held, torch.device | torch.layout | torch.memory_format):
                return str(held).removeprefix("torch.")
            if isinstance(held, list | tuple):
                return list(map(value, held))
            return dtype_named(held) if isinstance(held, torch.dtype) else held

        given = {**dict(zip((item.name for item in operator._schema.arguments), args, strict=False)), **kwargs}
        try:
            arguments = {name: value(held) for name, held in given.items()}
            operands = tensors(arguments)
            before = [(x.storage.value, x.view) for x in operands]
            results = evaluator.emit(node, lambda: evaluator.call(node, arguments))
        except (Refusal, Unsupported, span.SpanError):
            pass
        else:
            changed = [(x.storage.value, x.view) != old for x, old in zip(operands, before, strict=True)]
            found.append((results if isinstance(results, list) else [results], operands, changed))
        return Outputs([("unused", span.const(np.float32(0)))])

    import_model("pytorch", aten, ImportOptions(spans=False), convert, nodes=list)
    return found[0] if found else None


def false_claims(claims, facts):
    (results, operands, changed), (truths, really_changed) = claims, facts
    if any(really and not ours for ours, really in zip(changed, really_changed, strict=True)):
        yield "it changes an operand"
    for result, truth in zip(results, truths, strict=False):
        if isinstance(result, Tensor) and truth is not None:
            if result.contiguous not in (None, truth[0]) and result not in operands:
                yield f"contiguous is {truth[0]}"
            for operand, really in zip(operands, truth[1], strict=True):
                if really not in possible_relations(result, operand):
                    yield f"{really} of its operand, not {sorted(possible_relations(result, operand))}"


class NoResultUsed(TorchNode):
    """Eigenvectors and singular vectors are refused where they are used."""

    def result_is_used(self, index):
        return False


class Survey:
    def __init__(self):
        self.counts = collections.Counter()
        self.reached = set()
        self.wrong = {}

    def run(self, function, *args, **kwargs):
        recorder = Recorder()
        with torch.inference_mode():
            try:
                with recorder:
                    function(*copied(args, LAYOUTS[0]), **copied(kwargs, LAYOUTS[0]))
            except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
                # OpInfo has samples that need autograd or a sparse layout. The calls before that still count.
                pass
        for operator, given in recorder.calls:
            if all(map(is_plain, tensors(given))) and self.counts[operator] < 3 * SAMPLES:
                self.counts[operator] += 1
                for layout in LAYOUTS:
                    self.check(operator, *copied(given, layout))

    def check(self, operator, args, kwargs):
        node = NoResultUsed("node", operator._schema.name, overload=operator._schema.overload_name)
        layouts = tuple(x.is_contiguous() for x in tensors((args, kwargs)))
        described = [(tuple(x.shape), x.stride()) for x in tensors((args, kwargs))]
        kept = pytree.tree_map_only(torch.Tensor, with_same_strides, (args, kwargs))
        try:
            facts = observed(operator, args, kwargs)
        except (RuntimeError, Unsupported, IndexError, ValueError):
            return  # torch itself refuses this layout, as `view` does a strided one
        converter, key = aten.find(node), (operator, layouts, facts)
        self.counts[key] += 1
        if self.counts[key] <= (CONVERTED if converter else DECOMPOSED) and (claims := claimed(node, operator, *kept)):
            self.reached.add(converter and converter.function)
            for claim in false_claims(claims, facts):
                self.wrong.setdefault(f"{operator}: {claim}", described)


def with_same_strides(x):
    return x.clone() if x.is_contiguous() else x.detach()


def calls_that_change_nothing():
    """An operator that has nothing to do is the likeliest to hand back its operand."""
    x, image, row, functional = tensor(3, 3), tensor(2, 4, 3, 3), tensor(5), torch.nn.functional
    equations = ["ii->i", "ij->ji", "ij", "ii", "ij->i", "...i->i...", "...i->i", "...ij->ji", "ij->ij"]
    yield from ((torch.einsum, equation, x) for equation in equations)
    yield from ((functional.pad, image, (0,) * 4, mode) for mode in ("constant", "reflect", "replicate", "circular"))
    yield from ((functional.interpolate, image, (3, 3), None, mode) for mode in ("nearest", "bilinear", "area"))
    for name in ("ravel", "flatten", "conj_physical", "conj", "real", "positive", "resolve_conj", "resolve_neg"):
        yield from ((getattr(torch, name), operand) for operand in (x, row))
    for name in ("cat", "stack", "hstack", "vstack", "column_stack", "meshgrid"):
        yield getattr(torch, name), [row]
    for name in ("pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "max_pool2d", "avg_pool2d"):
        yield getattr(functional, name), image, 1
    for name in ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "native_dropout"):
        yield from ((getattr(torch, name), x, 0.0, train) for train in (False, True))
    yield from [
        (torch.diff, x, 0),
        (torch.tile, x, (1, 1)),
        (torch.roll, x, 0),
        (torch.flip, x, ()),
        (torch.rot90, x, 0),
        (torch.matrix_power, x, 1),
        (torch.repeat_interleave, x, 1, 0),
        (torch.cartesian_prod, row),
        (torch.block_diag, x),
        (torch.broadcast_tensors, x, x[0]),
        (torch.Tensor.sum_to_size, x, 3, 3),
        (torch.Tensor.type_as, x, x),
        (torch.Tensor.to_dense, x),
        (torch.Tensor.to, x, torch.float32),
        (torch.Tensor.view, x, torch.int32),
        (lambda x: x.to(memory_format=torch.channels_last), image),
        (lambda x: x.clone(memory_format=torch.channels_last), image),
        (lambda x: x.contiguous(memory_format=torch.channels_last), image),
        (torch.ops.aten.index, x, [None, torch.tensor([0, 1, 2])]),
        (functional.adaptive_avg_pool2d, image, 3),
        (functional.adaptive_avg_pool2d, image, 1),
        (torch.empty_strided, (2, 3), (1, 2)),
        (torch.Tensor.new_empty_strided, x, (2, 3), (1, 2)),
    ]


def calls_beyond_opinfo():
    nn, operators = torch.nn, torch.ops.aten
    x, steps, ids, offsets = tensor(3, 3), tensor(4, 2, 6), torch.tensor([0, 2, 1, 1]), torch.tensor([0, 3])
    for layer in (nn.LSTM, nn.GRU, nn.RNN, functools.partial(nn.RNN, nonlinearity="relu")):
        yield from ((layer(6, 5, batch_first=first).eval(), steps) for first in (False, True))
    for cell in (nn.LSTMCell, nn.GRUCell, nn.RNNCell, functools.partial(nn.RNNCell, nonlinearity="relu")):
        yield cell(6, 5), steps[0]
    for window in (torch.hann_window, torch.hamming_window, torch.blackman_window, torch.randperm):
        yield window, 5
    stored = (tensor(16, 32) * 100).to(torch.int8)
    packed = nn.utils.rnn.pack_padded_sequence(steps, [4, 2])
    attention = nn.MultiheadAttention(6, 2, batch_first=True).eval()
    yield from [
        (nn.utils.rnn.pack_padded_sequence, steps, [4, 2]),
        (lambda: nn.utils.rnn.pad_packed_sequence(packed, batch_first=True),),
        (operators._native_multi_head_attention, *[steps] * 3, 6, 2, *attention.parameters(), None, False),
        (nn.TransformerEncoderLayer(6, 2, 4, batch_first=True).eval(), steps),
        (operators._embedding_bag, x, ids, offsets),
        (torch.embedding_bag, x, ids, offsets),
        (operators._shape_as_tensor, x),
        (operators._upsample_bicubic2d_aa, tensor(1, 2, 4, 4), [3, 3], False),
        (torch._weight_norm, x, tensor(3, 1)),
        (torch.affine_grid_generator, tensor(2, 2, 3), [2, 1, 3, 4], False),
        (nn.functional.fold, tensor(1, 4, 4), 3, 2),
        (torch.rand_like, x),
        (torch.slice_scatter, x, x[1:], 0, 1),
        (torch.swapaxes, x, 0, 1),
        (torch._grouped_mm, tensor(3, 4, 8), tensor(3, 8, 4)),
        (torch._int_mm, stored, stored.t()),
        (torch._weight_int8pack_mm, tensor(3, 32), stored, tensor(16)),
        (torch._weight_int4pack_mm_for_cpu, tensor(3, 64), stored.to(torch.uint8), 32, tensor(2, 16, 2)),
        (torch.fake_quantize_per_tensor_affine, x, 0.1, 0, -128, 127),
        (torch.fake_quantize_per_channel_affine, x, x[0].abs(), ids[:3].int(), 1, -128, 127),
        (torch.ops.prims.broadcast_in_dim, x, [2, 3, 3], [1, 2]),
    ]


def test_operators_that_have_nothing_to_do():
    survey = Survey()
    for function, *args in calls_that_change_nothing():
        survey.run(function, *args)
    assert survey.wrong == {}
    assert len(survey.reached) > 30


def schemas_by_converter():
    for schema in torch._C._jit_get_all_schemas():
        node = TorchNode("", schema.name, overload=schema.overload_name)
        if node.functional_type == node.op_type and (converter := aten.find(node)):
            yield schema, converter


def test_every_view_in_a_schema_is_declared():
    undeclared = {
        schema.name
        for schema, converter in schemas_by_converter()
        if converter.aliasing is None and any(x.alias_info and not x.alias_info.is_write for x in schema.returns)
    }
    assert undeclared == set()


@pytest.mark.conformance
def test_declarations_against_opinfo():
    from torch.testing._internal.common_methods_invocations import op_db

    survey = Survey()
    torch.manual_seed(0)
    for function, *args in (*calls_that_change_nothing(), *calls_beyond_opinfo()):
        survey.run(function, *args)
    for entry in (entry for entry in op_db if not entry.name.startswith("jiterator")):
        dtypes = [
            dtype for dtype in (torch.float32, torch.int64, torch.complex64) if dtype in entry.supported_dtypes("cpu")
        ]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            samples = list(itertools.islice(entry.sample_inputs("cpu", dtypes[0]), 8 * SAMPLES)) if dtypes else []
        samples = [x for x in samples if all(map(is_plain, tensors((x.input, x.args, x.kwargs))))]
        for sample in samples[:: len(samples) // SAMPLES + 1]:
            survey.run(entry.op, sample.input, *sample.args, **sample.kwargs)
        for sample in samples[:2] if entry.inplace_variant else ():
            survey.run(entry.inplace_variant, sample.input, *sample.args, **sample.kwargs)
    unreached = sorted(
        {schema.name for schema, converter in schemas_by_converter() if converter.function not in survey.reached}
    )
    assert survey.wrong == {}
    assert [name for name in unreached if name.startswith(("aten::", "prims::"))] == sorted(UNREACHED)
