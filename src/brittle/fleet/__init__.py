"""Workers, their faults, and the defences against them."""
