"""What can be done to an agent's observations and actions, and within which limits."""
