"""A pytest plugin that sends CPU tensors to the Triton kernels, to be run in the interpreter."""

import os

from manifoldnet._ops import primitive

_plan = primitive._plan
primitive._plan = lambda device, name, args: _plan("cuda", name, args)
assert os.environ["TRITON_INTERPRET"] == "1"
