import pytest
from support.operations import local_cluster


@pytest.fixture
async def cluster(tmp_path):
    async with local_cluster(tmp_path) as cluster:
        yield cluster
