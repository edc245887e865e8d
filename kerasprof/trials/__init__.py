"""All that runs something again: `tune`, `compare` and `doctor --deep`.

A `Trial` is a script with one combination of settings, and a `Run` is one process of a trial. The
process runs in a `sandbox`, and what it does there is in `inside`.
"""
