import pytest


@pytest.fixture(scope="session")
def transformers():
    pytest.importorskip("torch", reason="the reference needs torch: install the `peers` extra")
    return pytest.importorskip("transformers", reason="the reference is Transformers: install the `peers` extra")
