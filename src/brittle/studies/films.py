def add_film(*a): pass
