import pytest

import segrank
from segrank.demo.data import CATALOGUE


@pytest.fixture(scope="package")
def shop_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("relevance")
    with segrank.connect(folder) as db:
        db.create("shop", CATALOGUE, text={"description": "english"}, segment_rows=25)
    return folder / "shop"


@pytest.fixture(scope="package")
def shop(shop_folder):
    with segrank.connect(shop_folder.parent) as db:
        yield db["shop"]
