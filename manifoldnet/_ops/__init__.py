"""How an op and its derivatives are declared, and the kernels that run it on each device."""
