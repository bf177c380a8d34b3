import os

import pyarrow as pa

from segrank.storage.cache import PartCache
from segrank.storage.parts import checksum


def get(cache, number, fetches, size=1000):
    content = bytes([number]) * size
    return cache.get(size, checksum(content), lambda: fetches.append(number) or pa.py_buffer(content))


def test_the_least_recently_used_parts_go_and_stay_readable_where_mapped(tmp_path):
    (tmp_path / "mine.part").write_text("mine")
    cache, fetches = PartCache(tmp_path, 3500), []
    held = [get(cache, number, fetches) for number in range(3)]
    for path in tmp_path.iterdir():
        os.utime(path, (0, path.read_bytes()[0]))
    for number in (0, 3, 0, 2, 3, 1):
        get(PartCache(tmp_path, 3500), number, fetches)
    assert fetches == [0, 1, 2, 3, 1]
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) == 3000 + len("mine")
    assert [part.to_pybytes() for part in held] == [bytes([number]) * 1000 for number in range(3)]


def test_what_cannot_be_kept_is_served_from_memory(tmp_path):
    (tmp_path / "file").write_text("not a folder")
    assert get(PartCache(tmp_path / "file", 3500), 1, []).to_pybytes() == b"\1" * 1000
    assert get(PartCache(tmp_path / "small", 10), 1, []).to_pybytes() == b"\1" * 1000
    assert PartCache(tmp_path / "bad", 3500).get(3, 123, lambda: pa.py_buffer(b"rot")).to_pybytes() == b"rot"
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
