"""The filter language: text is parsed once, bound to a schema and its values, and evaluated by column."""

from segrank.ranking.filters.filter import Filter, compile_filter
from segrank.ranking.filters.syntax import quote_name

__all__ = ["Filter", "compile_filter", "quote_name"]
