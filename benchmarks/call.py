"""`call.py NAME ARGUMENT KEYWORDS`: the seconds of two calls of one of brittle's functions, after its import."""

import json
import sys
import time

import brittle


def seconds(function, argument, keywords):
    started = time.perf_counter()
    function(argument, **keywords)
    return time.perf_counter() - started


if __name__ == "__main__":
    name, argument, keywords = sys.argv[1:]
    function = getattr(brittle, name)
    print(json.dumps([seconds(function, argument, json.loads(keywords)) for _ in range(2)]))
