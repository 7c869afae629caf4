"""Many runs from one file. Only `planning` and `training` import torch, and only in the workers."""
