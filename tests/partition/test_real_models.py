import pytest

import span
from tests.support.matching import MODEL
from tests.support.partitioning import check_partition
from tests.support.shared_models import load_model, model_inputs, runnable

pytestmark = pytest.mark.conformance


@pytest.mark.parametrize("file", runnable())
def test_partitioned_models_give_the_same_numbers_and_their_regions_export(file):
    if file.startswith("tensorflow"):
        pytest.importorskip("tensorflow")
    mod = load_model(file)
    for rules in ("conservative", "permissive"):
        partition = span.partition_for_tensorrt(mod, rules)
        check_partition(mod, partition, model_inputs(file), MODEL)
        for region in partition.regions:
            assert span.to_onnx(span.Module(region)).graph.node
