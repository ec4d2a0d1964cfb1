"""Keras's models, read without Keras."""
