"""Run a script as a trial in a process of its own, and time its warm steps. For `tune` and `compare`."""
