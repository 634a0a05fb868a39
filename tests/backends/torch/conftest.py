import pytest

from tests.support.targets import available, backend_params


@pytest.fixture(params=backend_params("torch"))
def on_torch(request):
    return available(request.param)
