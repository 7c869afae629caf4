"""Many runs from one file. Only `training.py` imports torch, so that only workers wait for it."""
