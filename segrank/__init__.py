"""Search and rerank that returns the true boosted top K."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from segrank.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # On first use, so that `segrank --help` and the Ray actors load only what they need.
    if not name.startswith("__") or name in ("__all__", "__version__"):
        api = importlib.import_module("segrank.api")
        if name == "__all__" or name in api.__all__:
            return globals().setdefault(name, getattr(api, name))
    raise AttributeError(f"module 'segrank' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
