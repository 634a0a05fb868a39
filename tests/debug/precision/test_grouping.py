import pytest

import span
from span.debug.precision.grouping import grouped
from span.debug.precision.report import KeptNode

SCOPES = [f"stages.{stage}.layers.{layer}.fc1" for stage in range(2) for layer in range(6)]


def span_in(scope):
    return span.Span("node", [span.Origin("test", "node", scope=scope)])


@pytest.mark.parametrize(
    ("kept", "patterns"),
    [
        (range(12), ["stages.*.layers.*.fc1"]),
        (range(6), ["stages.0.layers.*.fc1"]),
        ([0, 2, 3, 4, 7], ["stages.0.layers.{0,2-4}.fc1", "stages.1.layers.1.fc1"]),
        ([5], ["stages.0.layers.5.fc1"]),
    ],
)
def test_a_star_is_used_only_where_every_block_is_kept(kept, patterns):
    nodes = [KeptNode(span_in(SCOPES[at]), "weights", "", 0.0, span.var("x")) for at in kept]
    assert [group.pattern for group in grouped(nodes, [0] * len(nodes), map(span_in, SCOPES))] == patterns
