"""Tables and units as people read them, with no knowledge of profiles."""
