"""Each kind of cache decodes to the logits that torch gives for the whole text."""

import numpy as np
import pytest

pytest.importorskip("torch")

import span
from span.data.datasets import DataSet
from span.decoding.opening import Candidate, read_request
from tests.support import decoders
from tests.support.decoders import KINDS, PROMPTS, ROOM, expected_logits
from tests.support.matching import assert_matches


@pytest.fixture
def exported(tmp_path_factory):
    return lambda kind: decoders.exported(kind, tmp_path_factory.getbasetemp())


def decoded(model, prompts, steps):
    decoder = Candidate(model, {}).decoder()
    return np.array(list(decoder.decode(read_request([decoder], DataSet(), prompts, 0)[0], steps)))


@pytest.mark.parametrize("kind", [x for x in KINDS if x != "static, in buffers"])
def test_prompts_of_two_lengths(exported, kind):
    assert_matches(decoded(exported(kind), PROMPTS, 4), expected_logits(PROMPTS, 4))


@pytest.mark.parametrize("kind", ["rolling", "no cache, of fixed length"])
def test_a_text_that_outgrows_the_model_is_refused(exported, kind):
    with pytest.raises(span.InputError, match=r"1[23] tokens"):
        decoded(exported(kind), PROMPTS[0], ROOM)


def test_an_input_that_nothing_explains_is_asked_for():
    tokens, temperature = span.var("input_ids", (1, "length"), "int64"), span.var("temperature")
    mod = span.Module.from_expr(span.ops.gather(span.const(np.eye(7, dtype="float32")), tokens, axis=0) / temperature)
    with pytest.raises(span.InputError, match="--input temperature=VALUE"):
        decoded(mod, [1, 2], 2)


@pytest.mark.parametrize(
    ("prompt", "message"),
    [("Once", "needs a tokenizer"), ([], "a text or a list"), ([1.5], "a text or a list"), ([3, -1], "token -1")],
)
def test_bad_prompts(exported, prompt, message):
    with pytest.raises(span.UsageError, match=message):
        decoded(exported("growing"), prompt, 2)
