"""A hybrid search of the demo catalogue, before and after a business rule."""

from typing import NamedTuple

from segrank.client.database import Database
from segrank.client.hits import Hits
from segrank.demo.data import CATALOGUE, QUERIES
from segrank.ingest import read_table
from segrank.ranking.request import Boost, Search, Stream, Weighted

RULE = Boost(weight=0.5, filter="stock == 0")
FIELDS = ("name", "price", "stock", "rating")


class Shop(NamedTuple):
    rows: int
    query: str
    before: Hits
    after: Hits


def run_shop(db: Database) -> Shop:
    products = db.create("products", CATALOGUE, text={"description": "english"}, segment_rows=30)
    query = read_table(QUERIES).to_pylist()[0]
    plain = Search(
        Stream(field="description", query=query["text"]),
        Stream(field="vector", query=query["vector"]),
        fusion=Weighted(weights=(0.5, 0.5)),
        limit=5,
        output_fields=FIELDS,
    )
    before, after = products.search_many([plain, plain.replace(boost=RULE)])
    return Shop(products.count(), query["text"], before, after)
