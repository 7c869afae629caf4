"""Statistics for every manifold. A sample of N points has the shape (..., N, *shape).

Names load on first use, so that only the estimators import scikit-learn.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
