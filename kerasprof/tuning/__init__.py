"""`tune` and `compare`: what to run, what the runs show, and how that is told."""
