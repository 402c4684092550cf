"""SciPy's root finders, optimisers and integrators, with the derivatives of their solutions."""

from zymase.scipy_ops.solvers import ode, optima, quadrature, roots
