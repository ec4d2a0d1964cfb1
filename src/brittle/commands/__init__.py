"""The Python twin of each command."""
