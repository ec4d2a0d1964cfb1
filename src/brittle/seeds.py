"""Independent, named random streams from one root seed."""

import hashlib

# Scoring episodes use reset seeds below this, and everything else uses seeds from it upwards.
HELD_OUT = 2**30


def stream(seed: int, *names: object) -> int:
    """A seed that depends on the root and the names alone, and that is never a scoring seed."""
    digest = hashlib.sha256("/".join(map(str, (seed, *names))).encode()).digest()
    return HELD_OUT + int.from_bytes(digest[:8]) % HELD_OUT


def held_out(count: int, seed: int, *names: object) -> list[int]:
    return [stream(seed, *names, index) for index in range(count)]
