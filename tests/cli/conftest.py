import shutil
from pathlib import Path

import pytest

from tests.cli.runner import segrank


@pytest.fixture(scope="package")
def loaded_shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    shutil.copytree(Path(__file__).parents[2] / "configs", folder / "configs")
    segrank("demo", "--export", folder / "demo")
    segrank("load", folder / "data/shop", folder / "demo/catalogue.csv", "--text", "description=english")
    return folder


@pytest.fixture
def shop(loaded_shop, tmp_path, monkeypatch):
    """A working folder with configs/, demo/ and the demo catalogue loaded as data/shop."""
    shutil.copytree(loaded_shop, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return "data/shop"
