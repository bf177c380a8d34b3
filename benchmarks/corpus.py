"""Build the benchmark corpus: dictionary passages with WordLlama vectors and random metadata.

It needs nothing from segrank, and is best run in an environment of its own:

    apt-get install dict-gcide wordnet-base
    pip install wordllama 'tokenizers<1' numpy scipy pyarrow
    python benchmarks/corpus.py FOLDER
"""

import argparse
import gzip
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import distribution
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load_file
from scipy.sparse import csr_array
from tokenizers import Tokenizer

HELD_OUT, QUERY_WORDS = 2000, 8
SHORTEST, LONGEST = 30, 600
CATEGORIES, OLDEST_DAYS = 100, 365
_TEXTS_AT_ONCE = 16_384

_SOURCE_NOTE, _PRONUNCIATION, _BRACE = r"\[[^\]]*\]", r"\\[^\\]*\\", r"[{}]"
_MARKUP = re.compile("|".join([_SOURCE_NOTE, _PRONUNCIATION, _BRACE]))
_SYNSET = re.compile(r"^(?:\S+ ){4}(?P<word>\S+) [^|\n]*\|(?P<gloss>.*)$", re.MULTILINE)


def gcide_paragraphs(file: Path) -> Iterator[str]:
    """A dictzip file is valid gzip."""
    for paragraph in re.split(r"\n\s*\n", gzip.decompress(file.read_bytes()).decode(errors="replace")):
        if len(plain := " ".join(_MARKUP.sub(" ", paragraph).split())) >= SHORTEST:
            yield plain[:LONGEST]


def wordnet_glosses(folder: Path) -> Iterator[str]:
    for kind in ("noun", "verb", "adj", "adv"):
        for synset in _SYNSET.finditer((folder / f"data.{kind}").read_text(encoding="utf-8")):
            yield f"{synset['word'].replace('_', ' ')}: {synset['gloss'].strip()}"


class WordLlama:
    """A text's vector is the normalised sum of its tokens'. The package ships the model, so nothing is downloaded."""

    def __init__(self) -> None:
        folder = Path(str(distribution("wordllama").locate_file("wordllama")))
        self._tokenizer = Tokenizer.from_file(str(min(folder.glob("tokenizers/*.json"))))
        self._token_vectors = load_file(min(folder.glob("weights/*.safetensors"))).popitem()[1].astype(np.float32)

    def embed(self, texts: Sequence[str]) -> pa.FixedSizeListArray:
        vocabulary, dim = self._token_vectors.shape
        vectors = np.empty((len(texts), dim), np.float32)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = slice(start, start + _TEXTS_AT_ONCE)
            tokens = pa.array(text.ids for text in self._tokenizer.encode_batch(texts[batch], add_special_tokens=False))
            ones = np.ones(len(tokens.values), np.float32)
            bags = csr_array((ones, tokens.values.to_numpy(), tokens.offsets.to_numpy()), (len(tokens), vocabulary))
            vectors[batch] = bags @ self._token_vectors
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return pa.FixedSizeListArray.from_arrays(vectors.ravel(), dim)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("folder", type=Path, help="gets corpus.parquet and queries.parquet")
    flags.add_argument("--seed", type=int, default=0, help="picks the queries and the metadata")
    flags.add_argument("--gcide", type=Path, default=Path("/usr/share/dictd/gcide.dict.dz"))
    flags.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    options = flags.parse_args()
    for source in (options.gcide, options.wordnet):
        if not source.exists():
            flags.error(f"{source} is missing; install dict-gcide and wordnet-base")

    distinct = list(dict.fromkeys(chain(gcide_paragraphs(options.gcide), wordnet_glosses(options.wordnet))))
    shuffled = [distinct[place] for place in np.random.default_rng(options.seed).permutation(len(distinct))]
    passages, queries = shuffled[HELD_OUT:], [" ".join(text.split()[:QUERY_WORDS]) for text in shuffled[:HELD_OUT]]
    model, random, rows = WordLlama(), np.random.default_rng(options.seed + 1), len(passages)
    corpus = {"id": np.arange(rows), "text": passages, "vector": model.embed(passages)}
    corpus |= {"category": random.integers(CATEGORIES, size=rows), "age_days": random.uniform(0, OLDEST_DAYS, rows)}
    options.folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(corpus), options.folder / "corpus.parquet")
    pq.write_table(pa.table({"text": queries, "vector": model.embed(queries)}), options.folder / "queries.parquet")
    print(f"wrote {rows:,} passages and {len(queries):,} queries to {options.folder}")


if __name__ == "__main__":
    main()
