"""All that a profile is made from, as plain data that can be put on disk."""

PREFIX = "unfinished_capture_"
"""What the name of a saved capture's folder begins with."""
WINDOW_FILE = "window.msgpack"
"""The file in that folder which is written last."""
