"""Give marks to a jitted function that was traced without them, if that changes nothing else.

A new trace runs the user's Python again, and so picks up whatever has changed since the first:
a dropout rate, `trainable`, a draw from `np.random`. So JAX's cache of traces is never cleared.
When JAX looks a trace up there, a marked one is handed back only if the two differ in nothing but
names.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import keras
from jax._src import pjit
from jax._src.lib import _jax

from kerasprof.backends.global_randomness import private_generators
from kerasprof.backends.jax.jaxprs import differ_only_in_names, equations_in
from kerasprof.backends.protocol import Observer
from kerasprof.patches import Patches, note_missing
from kerasprof.traces.marks import scope_names

_marked: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
"""For each jaxpr that was looked at: the marked one that runs in its place, or `None`."""
_LAYER_FILE = keras.Layer.build.__code__.co_filename


def look_up_again(function: Any) -> None:
    """Have the next call of a jitted function pass through Python. Its traces and programs stay."""
    function._clear_cache()


def look_up_all_again() -> None:
    try:
        pjit._cpp_pjit_cache_fun_only.clear()
        pjit._cpp_pjit_cache_explicit_attributes.clear()
        _jax.PjitFunctionCache.clear_all()
    except AttributeError:
        note_missing("jax's caches of compiled calls")


def watch(patches: Patches, observer: Observer) -> None:
    def infer(original: Callable[..., Any], function: Any, *rest: Any) -> Any:
        theirs, arguments = original(function, *rest)
        if str(getattr(function, "__module__", "")).startswith("jax."):
            return theirs, arguments
        # If the user's Python raises by now, their trace is all the more the one to run.
        with contextlib.suppress(Exception):
            jaxpr = theirs.params["jaxpr"]
            if jaxpr not in _marked:
                _marked[jaxpr] = None
                if not theirs.consts and _lacks_marks(jaxpr, observer):
                    observer.compiling()
                    # To JAX's caches, this is a function that they haven't met.
                    anew = functools.wraps(function)(lambda *a, **k: function(*a, **k))
                    _marked[jaxpr] = _same_with_marks(theirs, lambda: original(anew, *rest)[0])
            if (marked := _marked[jaxpr]) is not None:
                return theirs._replace(params={**theirs.params, "jaxpr": marked}), arguments
        return theirs, arguments

    patches.around(pjit, "_infer_params", infer)


def _lacks_marks(jaxpr: Any, observer: Observer) -> bool:
    """Whether it calls the profiled layers, and was traced while no marks were on."""
    names: set[str] = set()
    calls_a_layer = False
    for eqn in equations_in(jaxpr):
        scope, frames = str(eqn.source_info.name_stack), eqn.source_info.traceback
        if ".kp" in scope:
            return False
        names.update(scope_names(f"{scope}/"))
        if frames is not None and not calls_a_layer:
            calls_a_layer = any(code.co_filename == _LAYER_FILE for code in frames.raw_frames()[0])
    # Older versions of Keras give no names, and then any layer may be one of ours.
    names.discard("")
    return calls_a_layer and (not names or not names.isdisjoint(observer.layer_numbers()))


def _same_with_marks(theirs: Any, trace: Callable[[], Any]) -> Any:
    """The new trace's jaxpr, or `None` if it computes something else."""
    with private_generators() as draws:
        marked = trace()
    jaxpr = marked.params["jaxpr"]
    is_alike = marked.out_tree == theirs.out_tree and not marked.consts
    if is_alike and differ_only_in_names(theirs.params["jaxpr"], jaxpr):
        return jaxpr
    draws.take_back()
    return None
