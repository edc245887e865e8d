"""From what a backend recorded to a `Profile`. Each module answers one question."""
