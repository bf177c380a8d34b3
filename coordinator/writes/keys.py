"""Generated primary keys, and the wording of a key that is taken."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from segrank.ranking.errors import AlreadyExists, InvalidData, InvalidRequest, shown
from segrank.ranking.schema import Key, Schema

_END_OF_IDS = 2**63 - 1


def generated_keys(schema: Schema, first: int, count: int) -> pa.Array:
    """Count up from `first`; a string key holds the number's digits."""
    if first + count > _END_OF_IDS:
        raise InvalidData(f"no {schema.key} can be generated above the largest one given; give it in each row")
    return pa.array(np.arange(first, first + count, dtype=np.int64)).cast(schema[schema.key].arrow_type)


def id_after(keys: pa.Array | pa.ChunkedArray) -> int:
    """Return the first id from which generated keys cannot meet these."""
    if not pa.types.is_integer(keys.type):
        keys = keys.filter(pc.match_substring_regex(keys, r"^[0-9]{1,18}$")).cast(pa.int64())
    largest = pc.max(keys).as_py()
    return 0 if largest is None else min(int(largest) + 1, _END_OF_IDS)


def taken_key(schema: Schema, key: Key, *, repeated: bool, where: str = "") -> InvalidRequest:
    """Word the refusal of a key that the collection has, or that the same call has given before."""
    start = f"{where}{': ' if where else ''}the primary key {schema.key} = {shown(key)}"
    if repeated:
        return InvalidData(f"{start} is given twice")
    return AlreadyExists(f"{start} already exists; an upsert would replace that row")
