"""A property that gives way to an attribute of its name."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class overridable(Generic[_T]):
    """For names that torch's classes have, which programs set on ours. Unlike `cached_property`, it keeps nothing."""

    def __init__(self, function: Callable[[Any], _T]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> _T:
        return self if instance is None else self._function(instance)  # type: ignore[return-value]
