"""Checks that hold kerasprof against known answers, on whatever device is there.

`kerasprof doctor --deep` runs them in a process of their own, and `tests/gpu` calls them too.
"""
