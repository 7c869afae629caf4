import manifoldnet as mn


class PositiveOrthant(mn.Manifold):
    """A user's manifold with a metric of its own, and no more members than it must have."""

    def __init__(self, n=3):
        self.n, self.shape, self.dim = n, (n,), n

    def exp(self, x, v):
        return x * (v / x).exp()

    def log(self, x, y):
        return x * (y / x).log()

    def project(self, a):
        return a.abs()

    def to_tangent(self, x, a):
        return a + 0 * x

    def transport(self, x, y, v):
        return v * y / x

    def inner(self, x, u, v):
        return (u * v / x**2).sum(-1)

    def riemannian_gradient(self, x, gradient):
        return gradient * x**2
