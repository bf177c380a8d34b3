"""Users' files, frames and dicts become tables in a schema's storage types."""

from segrank.ingest.batch import find_column
from segrank.ingest.options import ReadOptions
from segrank.ingest.source import Source, conform, read_table

__all__ = ["ReadOptions", "Source", "conform", "find_column", "read_table"]
