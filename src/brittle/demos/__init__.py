"""Demonstrations, and one reader a file format."""
