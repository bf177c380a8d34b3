from pathlib import Path

import pytest


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Writes a file into an empty working folder, and returns its name."""
    monkeypatch.chdir(tmp_path)

    def save(content, name="t.csv"):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save
