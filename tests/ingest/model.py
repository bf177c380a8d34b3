"""The default embedding model, for the tests that need it."""

import pytest

from segrank.ingest.embedding import DEFAULT_MODEL, embed_queries
from segrank.ranking.errors import MissingExtra, Unavailable


def require_model():
    try:
        embed_queries(DEFAULT_MODEL, ["ready"])
    except (MissingExtra, Unavailable) as error:
        pytest.skip(str(error))
