"""A censored Weibull regression in each library. It imports only the one asked for, so its start can be timed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize

ROWS = 1000
# Of the parameters: the objective's value with its gradient, and its Hessian.
Derivatives = tuple[Callable[[Any], Any], Callable[[Any], Any]]


def objective(library: Any, convert: Callable[[Any], Any] = np.asarray) -> Callable[[Any], Any]:
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(ROWS), rng.integers(2, size=ROWS), rng.standard_normal(ROWS)])
    lifetime, leaves = np.exp(design @ [2.0, 0.7, -0.3]) * rng.weibull(1.5, ROWS), rng.exponential(30, ROWS)
    covariates, log_time = convert(design), convert(np.log(np.minimum(lifetime, leaves)))
    observed = convert((lifetime <= leaves).astype(float))

    def negative_log_likelihood(theta: Any) -> Any:
        z = library.exp(theta[0]) * (log_time - covariates @ theta[1:])
        return library.sum(library.exp(z) - observed * (theta[0] + z - log_time))

    return negative_log_likelihood


def with_eager() -> Derivatives:
    import eager
    import eager.numpy

    f = objective(eager.numpy)
    return eager.value_and_grad(f), eager.hessian(f)


def with_autograd() -> Derivatives:
    import autograd
    import autograd.numpy

    f = objective(autograd.numpy)
    return autograd.value_and_grad(f), autograd.hessian(f)


def with_torch() -> Derivatives:
    import torch

    f = objective(torch, torch.from_numpy)

    def value_and_grad(theta: Any) -> Any:
        tracked = torch.tensor(theta, requires_grad=True)
        value = f(tracked)
        return value.item(), torch.autograd.grad(value, tracked)[0].numpy()

    return value_and_grad, lambda theta: torch.autograd.functional.hessian(f, torch.from_numpy(theta)).numpy()


def with_jax() -> Derivatives:
    import jax

    jax.config.update("jax_enable_x64", True)
    f = objective(jax.numpy)
    return jax.jit(jax.value_and_grad(f)), jax.jit(jax.hessian(f))


def fit(value_and_grad: Callable[[Any], Any], hessian: Callable[[Any], Any]) -> Any:
    """The estimates, followed by their standard errors."""
    found = minimize(value_and_grad, np.zeros(4), method="L-BFGS-B", jac=True)
    return np.concatenate([found.x, np.sqrt(np.diag(np.linalg.inv(hessian(found.x))))])
