"""The public names, which `import segrank` hands on."""

from importlib.metadata import version

from segrank.client.aio import AsyncCollection, AsyncDatabase, connect_async
from segrank.client.collection import Collection
from segrank.client.database import Database, connect
from segrank.client.hits import Hit, Hits
from segrank.client.rerank import fuse, rerank
from segrank.ranking.errors import (
    AlreadyExists,
    CorruptData,
    DeadlineExceeded,
    InvalidData,
    InvalidRequest,
    MissingExtra,
    NotFound,
    Overloaded,
    SegrankError,
    StorageError,
    Unavailable,
    VersionMismatch,
)
from segrank.ranking.request import RRF, Boost, Decay, FieldValue, FunctionScore, RandomScore, Search, Stream, Weighted
from segrank.ranking.schema import Embedding, Field, Schema
from segrank.relevance.diffing import diff
from segrank.relevance.evaluation import evaluate
from segrank.relevance.judgments import read_judgments
from segrank.relevance.missing import why
from segrank.relevance.queries import Query, read_queries
from segrank.relevance.rendering import render
from segrank.relevance.rescoring import rescore
from segrank.relevance.tuning import tune

__version__ = version("segrank")
__all__ = [
    "RRF", "AlreadyExists", "AsyncCollection", "AsyncDatabase", "Boost", "Collection", "CorruptData", "Database",
    "DeadlineExceeded", "Decay", "Embedding", "Field", "FieldValue", "FunctionScore", "Hit", "Hits", "InvalidData",
    "InvalidRequest", "MissingExtra", "NotFound", "Overloaded", "Query", "RandomScore", "Schema", "Search",
    "SegrankError", "StorageError", "Stream", "Unavailable", "VersionMismatch", "Weighted", "__version__", "connect",
    "connect_async", "diff", "evaluate", "fuse", "read_judgments", "read_queries", "render", "rerank", "rescore",
    "tune", "why",
]  # fmt: skip
