"""A run folder becomes HTML, figures and CSV."""
