"""Settings of torch that hold for the calling thread alone."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

_FUNCTIONS = (
    *("rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial", "poisson", "binomial"),
    *("_standard_gamma", "_sample_dirichlet"),  # behind torch.distributions
)
_METHODS = (
    *("uniform_", "normal_", "random_", "bernoulli_", "exponential_", "cauchy_", "geometric_", "log_normal_"),
    *("bernoulli", "multinomial"),
)
_TAKE_A_GENERATOR = {getattr(torch, name) for name in _FUNCTIONS} | {getattr(torch.Tensor, name) for name in _METHODS}
# Before torch 2.10 these take no generator, so each is done as the method that fills a tensor.
_LIKE = {torch.rand_like: "uniform_", torch.randn_like: "normal_", torch.randint_like: "random_"}


class OwnGenerator(torch.overrides.TorchFunctionMode):
    """Passes `generator()` to every random function that was given none."""

    def __init__(self, generator: Callable[[], Any]) -> None:
        super().__init__()
        self._generator = generator

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = dict(kwargs or {})
        if function in _TAKE_A_GENERATOR and options.get("generator") is None:
            options["generator"] = self._generator()
        elif function in _LIKE and options.get("generator") is None:
            options.pop("generator", None)
            bounds = [*args[1:], *(options.pop(name) for name in ("low", "high") if name in options)]
            fill = getattr(torch.empty_like(*args[:1], **options), _LIKE[function])
            return fill(*bounds, generator=self._generator())
        return function(*args, **options)


@cache
def _set_openmp_threads() -> Callable[[int], Any] | None:
    """torch.set_num_threads would reach the training loop too. OpenMP's own setting is one thread's."""
    return getattr(ctypes.CDLL(torch._C.__file__), "omp_set_num_threads", None)


@contextmanager
def single_threaded() -> Iterator[None]:
    """As in a DataLoader's worker: the loader's threads fill the cores, and a sum must not depend on their number."""
    before, setter = torch.get_num_threads(), _set_openmp_threads()
    if setter is None:
        yield
        return
    setter(1)
    try:
        yield
    finally:
        setter(before)
