"""Log directories at a URL. All other code works on a local copy, which is kept in step here."""
