import pytest
from support import python


@pytest.fixture
def scan(tmp_path):
    return lambda *args, cwd=tmp_path: python("-m", "filecache", "scan", *args, cwd=cwd)
