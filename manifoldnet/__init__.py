"""Learning and statistics with subspaces, directions, rotations and SPD matrices.

Every name loads on first use, so that importing the package costs nothing.
"""

import lazy_loader

__version__ = "0.4.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
