"""Search and rerank that returns the true boosted top K."""

import lazy_loader

# The public names are listed in __init__.pyi. Each loads on first use, so a program pays only for what it calls.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
