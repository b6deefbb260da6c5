import pytest

from support.labs import let_wheels_be_cached


@pytest.fixture
def index(index):
    return let_wheels_be_cached(index)
