import pytest

from claims import claims
from weald.data import streaming
from weald.data.readers import delimited, parquet


@pytest.fixture(scope="session")
def frame():
    return claims(12_000)


@pytest.fixture
def small_is_large(monkeypatch):
    """Call it, and files of a few thousand rows are read as those of many millions would be."""

    def shrink():
        monkeypatch.setattr(streaming, "LARGE_CELLS", 0)
        monkeypatch.setattr(streaming, "LARGE_TEXT_BYTES", 0)
        monkeypatch.setattr(streaming, "CELLS_PER_BATCH", 15_000)
        monkeypatch.setattr(parquet, "CELLS_PER_STRETCH", 50_000)
        monkeypatch.setattr(delimited, "STREAMED_BYTES", 200_000)

    return shrink
