"""Random programs of views and writes. Each gives what torch gives, or is refused for what cannot be known."""

import collections
import random

import pytest
import torch

import span
from importers import from_pytorch
from tests.support.matching import assert_matches
from tests.support.pytorch_checks import Function, arrays, tensor

pytestmark = pytest.mark.filterwarnings("ignore")

REASONS = ("may or may not share memory", "also overwrites", "several elements are one", "layout is not known")
VIEWS = [
    *("{a}.transpose(0, -1)", "{a}[{i}]", "{a}[..., {i}]", "{a}[1:]", "{a}[..., :-1]", "{a}[..., ::2]"),
    *("{a}.unsqueeze({i})", "{a}.squeeze()", "{a}.view(-1)", "{a}.detach()", "{a}.diagonal()", "{a}.chunk(2, -1)[{i}]"),
    *("{a}.unbind(0)[{i}]", "{a}.unfold(-1, 2, 1)", "{a}.unfold(-1, 2, 2)", "{a}.expand([2] + list({a}.shape))"),
    *("{a}.narrow(0, 1, 1)", "torch.einsum('...ij->...ji', [{a}])", "{a}.as_strided([2, 2], [1, 2])"),
]
VIEWS_OR_COPIES = [
    *("{a}.reshape(-1)", "{a}.reshape(2, -1)", "{a}.flatten()", "{a}.ravel()", "{a}.contiguous()"),
    *("{a}.to(torch.float32)", "torch.dropout({a}, 0.5, False)", "torch.atleast_2d({a})", "{a}.conj_physical()"),
]
COPIES = ["{a} * 2", "{a}.clone()", "{a} + {b}", "torch.cat([{a}, {a}])", "{a}.flip(0)", "{a}.sum(-1)"]
WRITES = [
    *("{a}.add_({n})", "{a}.mul_(-0.5)", "{a}.fill_({n})", "{a}.add_({b})", "{a}.copy_({b})", "{a}[{i}] = {n}"),
    *("{a}[..., {i}] += {b}.sum()", "{a}.masked_fill_({a} > 0, {n})", "{a}[..., :-1] = {a}[..., 1:]", "{a}.cumsum_(0)"),
]
RESHAPES = ["{a}.unsqueeze_(0)", "{a}.transpose_(0, -1)"]


def random_program(seed, forms, x):
    """The source of a function of `x`. A statement that torch rejects is drawn again."""
    rng = random.Random(seed)
    lines, names = ["v0 = x * 1"], ["v0"]
    while len(lines) < 9:
        group = rng.choice(forms)
        recent = names[-3:] if rng.random() < 0.7 else names
        text = rng.choice(group).format(
            a=rng.choice(recent), b=rng.choice(names), i=rng.randrange(2), n=len(lines) + 0.5
        )
        defines = group not in (WRITES, RESHAPES)
        line = f"v{len(lines)} = {text}" if defines else text
        variables = {"x": x.clone(), "torch": torch}
        try:
            exec("\n".join([*lines, line]), variables)
        except (RuntimeError, IndexError):
            continue
        if all(variables[name].numel() for name in variables if name.startswith("v")):
            names += [f"v{len(lines)}"] * defines
            lines.append(line)
    returned = ", ".join(f"{name} * 1" for name in dict.fromkeys(["v0", *rng.sample(names, min(2, len(names)))]))
    return "def function(x):\n" + "".join(f"    {line}\n" for line in [*lines, f"return {returned}"])


def outcome(seed, reader):
    x = tensor(2, 3, 4) if seed % 2 else tensor(4, 4)
    forms = [VIEWS] * 4 + [VIEWS_OR_COPIES, COPIES] * 2 + [WRITES] * 5 + [RESHAPES] * (seed % 4 == 0)
    source, variables = random_program(seed, forms, x), {"torch": torch}
    exec(source, variables)
    if reader == "script":
        # The compiler drops a write through an operator whose schema does not admit to a view, so it is the reference.
        model, options = torch.jit.CompilationUnit(source).function, {"example_inputs": (x,)}
        variables["function"] = model
    else:
        try:
            model, options = torch.export.export(Function(variables["function"]), (x,)), {}
        except RuntimeError as error:
            # Eager torch lets an expanded tensor be copied onto itself, and export does not.
            assert "more than one element of the written-to tensor" in str(error), source
            return "not exported"
    try:
        mod, _ = from_pytorch(model, **options)
    except span.UnsupportedOpError as error:
        assert any(reason in str(error) for reason in REASONS), source
        return "refused"
    span.verify_span(mod)
    try:
        with torch.jit.optimized_execution(False):
            assert_matches(span.run(mod, [x.numpy()]), arrays(variables["function"](x)))
    except (AssertionError, span.ExecutionError) as error:
        raise AssertionError(f"seed {seed}:\n{source}") from error
    return "matches"


@pytest.mark.parametrize(
    ("reader", "count"),
    [
        ("script", 100),
        ("export", 15),
        pytest.param("script", 2000, marks=pytest.mark.conformance),
        pytest.param("export", 250, marks=pytest.mark.conformance),
    ],
)
def test_random_programs(reader, count):
    outcomes = collections.Counter(outcome(seed, reader) for seed in range(count))
    print(reader, dict(outcomes))
    # Refusing everything would pass the rest.
    assert outcomes["matches"] >= 0.75 * count
