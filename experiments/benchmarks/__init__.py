"""Times manifoldnet beside its peers, and writes the tables of docs/reference/performance.md."""

import os

# NumPy's idle threads would otherwise spin for tens of milliseconds, in the next contender's turn.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
