"""What `tune` and `compare` have found: as records, as files and in words."""
