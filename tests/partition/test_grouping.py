import random

import pytest

from span.partition.grouping import group_nodes


def random_graph(seed):
    chooser = random.Random(seed)
    count, reach, share = chooser.randint(1, 60), chooser.choice([3, 8, 60]), chooser.uniform(0.3, 0.9)
    operands = [
        [chooser.randrange(max(node - reach, 0), node) for _ in range(chooser.randint(0, 3) if node else 0)]
        for node in range(count)
    ]
    return operands, [chooser.random() < share for _ in range(count)]


def is_connected(group, operands):
    reached = {group[0]}
    for _ in group:
        for node in group:
            inside = {node, *operands[node]} & set(group)
            reached |= inside if inside & reached else set()
    return reached == set(group)


def test_groups_are_connected_in_order_and_as_large_as_they_can_be():
    for seed in range(400):
        operands, accepted = random_graph(seed)
        groups = group_nodes(operands, accepted)
        group_of = {node: number for number, group in enumerate(groups) for node in group}
        assert sorted(node for group in groups for node in group) == list(range(len(operands)))
        assert all(len(group) == 1 or all(accepted[node] for node in group) for group in groups)
        assert all(group == sorted(group) and is_connected(group, operands) for group in groups)

        ancestors = []
        for number, group in enumerate(groups):
            sources = {group_of[source] for node in group for source in operands[node]} - {number}
            assert all(source < number for source in sources)
            indirect = set().union(*(ancestors[source] for source in sources))
            ancestors.append(sources | indirect)
            if accepted[group[0]]:
                assert all(source in indirect for source in sources if accepted[groups[source][0]])


@pytest.mark.parametrize(
    ("operands", "accepted", "regions"),
    [
        ([[], [0], [0, 1]], "y-y", [[0], [2]]),
        ([[], [0], [0], [1, 2]], "y-yy", [[0, 2], [3]]),
        ([[], [0], [], [1, 2]], "y-yy", [[0], [2, 3]]),
    ],
)
def test_a_path_through_the_host_keeps_regions_apart(operands, accepted, regions):
    groups = group_nodes(operands, [flag == "y" for flag in accepted])
    assert [group for group in groups if accepted[group[0]] == "y"] == regions


def test_nested_skip_connections_exhaust_the_search_safely():
    count = 6001
    operands = [[node - 1, *[count - 1 - node] * (node > count // 2)] if node else [] for node in range(count)]
    assert group_nodes(operands, [node % 2 == 0 for node in range(count)]) == [[node] for node in range(count)]
