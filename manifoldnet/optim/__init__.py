"""`minimize`, parameters that stay on a manifold, and their optimisers.

The only importer of geoopt. Names load on first use, so that `minimize` does without it.
"""

import lazy_loader

from manifoldnet.optim.minimization import minimize as minimize  # or its module would take the name

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
