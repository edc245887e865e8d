"""The views whose rows are steps, parts of the run, devices, workers or advice."""
