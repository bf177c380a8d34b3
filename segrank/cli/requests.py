"""Request files, and the requests that a typed query makes."""

import io
import json
import tomllib
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from segrank.ranking.errors import InvalidRequest, shown, unknown

if TYPE_CHECKING:
    from segrank.ranking.schema import Schema


def _unique_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(items)
    if len(found) < len(items):
        raise InvalidRequest(f"the key {Counter(key for key, _ in items).most_common(1)[0][0]!r} is given twice")
    return found


def read_requests(path: str) -> list[dict[str, Any]]:
    """Read one object, an array of them, JSON Lines, or TOML with one request or several as [[requests]]."""
    from segrank.ingest.files import find_files
    from segrank.ingest.jsonrows import json_values

    requests: list[Any] = []
    for file in find_files(path):
        with file.text("utf-8-sig") as stream:
            text = stream.read()
        if file.suffix == ".toml":
            try:
                found = [tomllib.loads(text)] if text.strip() else []
            except (tomllib.TOMLDecodeError, RecursionError) as error:
                fenced = text.lstrip().startswith("```")
                cause = "remove the Markdown fence (```)" if fenced else error
                raise InvalidRequest(f"{file.name} is not valid TOML: {cause}") from None
        else:
            decoder = json.JSONDecoder(object_pairs_hook=_unique_keys)
            found = [value for _, value, _ in json_values(io.StringIO(text), file.name, decoder=decoder)]
        if len(found) == 1 and isinstance(found[0], dict) and found[0].keys() == {"requests"}:
            found = [found[0]["requests"]]
        found = found[0] if len(found) == 1 and isinstance(found[0], list) else found
        if not found:
            raise InvalidRequest(f"{file.name} is empty")
        for request in found:
            if not isinstance(request, dict):
                raise InvalidRequest(f"{file.name}: a request must be an object with named keys, not {shown(request)}")
        requests += found
    return requests


def read_options(paths: Iterable[str] | None) -> dict[str, Any]:
    """Read files of one set of options each. A later file's option takes the place of an earlier one's."""
    merged: dict[str, Any] = {}
    for path in paths or ():
        first, *others = read_requests(path)
        if others:
            raise InvalidRequest(f"{path} holds {len(others) + 1} requests, and one set of options is expected")
        merged |= first
    return merged


def text_streams(schema: "Schema", text: str, fields: Iterable[str] = ()) -> list[dict[str, Any]]:
    """One stream for each named field, or else for every field that text can search, in the schema's order."""
    searchable = [field.name for field in schema.fields if field.analyzer or field.embedding]
    if not searchable:
        raise InvalidRequest(
            "no field can be searched by text; load with --text FIELD or --embed FIELD, or give a vector in a request"
        )
    for name in fields:
        if name not in searchable:
            raise InvalidRequest(unknown("text-searchable field", name, searchable))
    return [{"field": name, "query": text} for name in fields or searchable]
