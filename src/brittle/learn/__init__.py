"""Learning algorithms, and the one driver that feeds them."""
