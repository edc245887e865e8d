"""The inside of a trial of `tune` or `compare`. Timing one needs only Keras and NumPy."""
