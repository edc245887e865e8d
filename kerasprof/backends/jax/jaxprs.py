"""Whether two jaxprs compute the same."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np


def is_jaxpr(value: Any) -> bool:
    return hasattr(value, "eqns")


def equations_in(jaxpr: Any) -> Iterator[Any]:
    """The equations of a jaxpr, and of the functions, loops and branches inside it."""
    seen, pending = {id(jaxpr)}, [jaxpr]
    while pending:
        for eqn in pending.pop().eqns:
            yield eqn
            for param in eqn.params.values():
                for inner in param if isinstance(param, tuple) else (param,):
                    if is_jaxpr(inner) and id(inner) not in seen:
                        seen.add(id(inner))
                        pending.append(inner)


def differ_only_in_names(a: Any, b: Any) -> bool:
    """Whether two jaxprs have the same equations and the same constants."""
    if a is b:
        return True
    constants = [list(getattr(jaxpr, "consts", ())) for jaxpr in (a, b)]
    a, b = (getattr(jaxpr, "jaxpr", jaxpr) for jaxpr in (a, b))
    pairs: dict[Any, Any] = {}

    def define(first: list[Any], second: list[Any]) -> bool:
        pairs.update(zip(first, second, strict=False))
        return [v.aval for v in first] == [v.aval for v in second]

    def is_same_input(first: Any, second: Any) -> bool:
        if hasattr(first, "val"):
            return hasattr(second, "val") and _same(
                (first.aval, first.val), (second.aval, second.val)
            )
        return pairs.get(first) is second

    def read(first: list[Any], second: list[Any]) -> bool:
        return len(first) == len(second) and all(map(is_same_input, first, second))

    return (
        _same(*constants)
        and len(a.eqns) == len(b.eqns)
        and define([*a.constvars, *a.invars], [*b.constvars, *b.invars])
        and all(
            _same_operation(x, y) and read(x.invars, y.invars) and define(x.outvars, y.outvars)
            for x, y in zip(a.eqns, b.eqns, strict=True)
        )
        and read(a.outvars, b.outvars)
    )


def _same_operation(a: Any, b: Any) -> bool:
    if a.primitive is not b.primitive or a.params.keys() != b.params.keys() or a.ctx != b.ctx:
        return False
    # Their other parameters are rules of differentiation, which are new objects in each trace.
    only_jaxprs = a.primitive.name.startswith(("custom_jvp", "custom_vjp"))
    return all(
        _same(value, b.params[key])
        for key, value in a.params.items()
        if is_jaxpr(value) or not only_jaxprs
    )


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if is_jaxpr(a):
        return is_jaxpr(b) and differ_only_in_names(a, b)
    if isinstance(a, tuple | list):
        return isinstance(b, tuple | list) and len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, float) or hasattr(a, "__array__") or isinstance(a, jax.Array):
        # By their bits, so that a NaN equals itself and 0.0 differs from -0.0.
        first, second = _values(a), _values(b)
        alike = first.shape == second.shape and first.dtype == second.dtype
        return alike and first.tobytes() == second.tobytes()
    return bool(a == b)


def _values(array: Any) -> Any:
    is_key = isinstance(array, jax.Array) and jax.dtypes.issubdtype(
        array.dtype, jax.dtypes.prng_key
    )
    return np.asarray(jax.random.key_data(array) if is_key else array)
