"""From captures to published profiles, beside training."""
