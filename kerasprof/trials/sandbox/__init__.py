"""The place in which a trial runs, where it can harm nothing. The system enforces that."""
