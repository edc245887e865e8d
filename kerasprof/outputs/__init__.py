"""Where a profile goes: the console, TensorBoard and files."""
