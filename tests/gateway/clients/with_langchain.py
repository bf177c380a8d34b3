"""Runs in langchain-milvus's own environment, against the server named on the command line."""

import sys

from langchain_core.embeddings import Embeddings
from langchain_milvus import BM25BuiltInFunction, Milvus

VECTORS = {"red shoe": [1.0, 0.0], "red hat": [0.8, 0.6], "blue hat": [0.0, 1.0], "cap": [0.6, 0.8], "shoe": [0.0, 1.0]}
TEXTS = ["red shoe", "red hat", "blue hat"]
METADATA = [{"price": 30, "kind": "shoe"}, {"price": 20, "kind": "hat"}, {"price": 10, "kind": "hat"}]


class Table(Embeddings):
    def embed_documents(self, texts):
        return [VECTORS[text] for text in texts]

    def embed_query(self, text):
        return VECTORS[text]


def texts(documents):
    return [document.page_content for document in documents]


connection = {"uri": sys.argv[1], "token": "root:Milvus"}

store = Milvus(Table(), collection_name="langchain_dense", connection_args=connection, drop_old=True)
store.add_texts(TEXTS, METADATA, ids=["a", "b", "c"])
scored = store.similarity_search_with_score("cap", k=2)
assert [(found.page_content, round(score, 4)) for found, score in scored] == [("red hat", 0.08), ("blue hat", 0.4)]
assert scored[0][0].metadata == {"pk": "b", "price": 20, "kind": "hat"}
assert texts(store.similarity_search("cap", expr='kind == "hat" and price < 15')) == ["blue hat"]
assert texts(store.max_marginal_relevance_search("cap", k=2, lambda_mult=0.1)) == ["red hat", "blue hat"]
assert store.delete(ids=["b"])
assert store.delete(expr="price > 25")
reopened = Milvus(Table(), collection_name="langchain_dense", connection_args=connection)
assert texts(reopened.similarity_search("cap")) == ["blue hat"]

hybrid = Milvus.from_texts(
    TEXTS,
    Table(),
    METADATA,
    collection_name="langchain_hybrid",
    connection_args=connection,
    builtin_function=BM25BuiltInFunction(),
    vector_field=["dense", "sparse"],
    enable_dynamic_field=True,
)
# By vector "shoe" is nearest to "blue hat" and farthest from "red shoe", the only text that has the word.
scored = hybrid.similarity_search_with_score("shoe", k=2, ranker_type="rrf", ranker_params={"k": 60})
assert [(found.page_content, round(score, 5)) for found, score in scored] == [
    ("red shoe", round(1 / 63 + 1 / 61, 5)),
    ("blue hat", round(1 / 61, 5)),
]
by_vector = {"ranker_type": "weighted", "ranker_params": {"weights": [0.9, 0.1]}}
assert texts(hybrid.similarity_search("shoe", k=1, **by_vector)) == ["blue hat"]
assert texts(hybrid.similarity_search("shoe", expr="price == 20", **by_vector)) == ["red hat"]
print("passed")
