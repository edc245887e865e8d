"""What a profile holds, as plain data, and its file."""
