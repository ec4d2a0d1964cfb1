"""The agent interface, networks, and one reader a file format."""
