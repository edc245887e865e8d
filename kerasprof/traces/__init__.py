"""Neutral records of what ran, and the readers that make them. No framework is imported here."""
