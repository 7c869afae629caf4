"""The spectral head, and the Gauss-Newton search that fits it."""
