"""PyTorch's own operator samples, through torch.export. An operator matches or is refused; none may be wrong."""

import logging
import textwrap
from pathlib import Path

import pytest
import torch

import span
from importers import from_pytorch
from importers.pytorch.table import aten
from tests.support.importing import run_checking_types
from tests.support.matching import assert_matches
from tests.support.pytorch_checks import arrays
from tests.support.pytorch_opinfo import cases, operators

pytestmark = [pytest.mark.conformance, pytest.mark.filterwarnings("ignore")]

SAMPLES = 5
LEAST_SHARE = 0.9
TABLE = Path(__file__).parents[3] / "docs" / "support" / "pytorch.md"


def exported(case):
    try:
        return torch.export.export(case.module, case.module.fresh_inputs())
    except Exception:
        return None


def torch_runs(program, case):
    try:
        program.module()(*case.module.fresh_inputs())
    except RuntimeError:
        return False
    return True


def verdict(operator):
    """ "matches", "draws" or a refusal's reason; None if no sample survives export. A wrong result raises."""
    found = None
    for case in cases(operator, SAMPLES):
        if (program := exported(case)) is None:
            continue
        try:
            mod, _ = from_pytorch(program)
        except span.UnsupportedOpError as error:
            return next((f"`{node.op_type}`: {reason or 'no converter'}" for node, reason in error.reasons.items()))
        except span.ConversionError as error:
            return error.message
        span.verify_span(mod)
        try:
            actual, expected = run_checking_types(mod, arrays(case.module.inputs)), arrays(case.expected)
        except span.ExecutionError:
            # Export may add an assertion that the sample itself breaks.
            assert not torch_runs(program, case)
            continue
        if case.repeatable:
            assert_matches(actual, expected)
            found = found or "matches"
        else:
            assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
            found = "draws"
    return found


def test_opinfo(caplog):
    caplog.set_level(logging.CRITICAL)
    verdicts, wrong = {}, {}
    for name, operator in operators().items():
        try:
            verdicts[name] = verdict(operator)
        except (AssertionError, span.SpanError) as error:
            wrong[name] = str(error)
    assert not wrong
    matching, drawing = ([name for name, found in verdicts.items() if found == kind] for kind in ("matches", "draws"))
    refused = {name: found for name, found in verdicts.items() if found not in (None, "matches", "draws")}
    assert len(matching) >= LEAST_SHARE * (len(matching) + len(refused))
    TABLE.write_text(table(matching, drawing, refused))


def table(matching, drawing, refused):
    def listed(names):
        return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 120, break_long_words=False)

    total = len(matching) + len(refused)
    share = len(matching) / total
    rows = "\n".join(f"| `{name}` | {reason} |" for name, reason in sorted(refused.items()))
    return f"""\
# PyTorch operators

Written by `pytest -m conformance tests/importers/pytorch/test_opinfo.py`, with torch {torch.__version__}.

**{len(matching)} of {total} operators match torch ({share:.1%}), {len(refused)} are refused, none is wrong.**

These are the entries of torch's OpInfo database that accept float32, survive `torch.export` and
give repeatable, real, dense, non-empty tensors. Each is run on up to {SAMPLES} samples, spread evenly over those that
OpInfo offers, and must match on all of them in values, shape and dtype. Another {len(drawing)} draw random numbers or
return uninitialised memory on some sample; those samples are checked by shape and dtype, and the operators are left
out of the share.

## Refused

| OpInfo entry | Reason |
|---|---|
{rows}

## Matching

{listed(matching)}

## Random or uninitialised

{listed(drawing)}

## Operators with a converter

These need no torch when a `.pt2` file is read, nor do their in-place and `_copy` forms. The rest go through torch's
decompositions.

{listed({name.removeprefix("aten::").partition(".")[0] for name in aten})}
"""
