"""What the name of an input or output says of it."""

import re

_DIRECTIONS = {"in", "ins", "input", "out", "outs", "output", "next", "new", "prev", "previous", "initial", "final"}
OBSERVATION = {"obs", "observation", "observations"}
MASK = {"mask", "masks"}
HIDDEN = {"h", "hx", "hn", "hidden"}
CELL = {"c", "cx", "cn", "cell"}
STATE = HIDDEN | CELL | {"state", "states", "memory", "carry", "recurrent", "rnn", "hxs", "lstm", "gru"}
ACTION = {"action", "actions", "act", "mean", "means", "mu"}
ESTIMATE = {"value", "values", "v", "vf", "critic", "q", "entropy"}
PROBABILITY = {"logits", "scores", "prob", "probs", "probabilities", "logp", "logprob", "logprobs"}
SPREAD = {"std", "stddev", "logstd", "sigma", "var", "variance", "scale"}


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def says(name: str, words: set[str]) -> bool:
    return not words.isdisjoint(_words(name))


def is_episode_start(name: str) -> bool:
    return "episodestart" in "".join(_words(name))


def is_automatic(name: str) -> bool:
    """Exporters make these up for inputs that were given no name."""
    return re.fullmatch(r"onnx::.*|(inputs?|input_layer|keras_tensor|args?|x)?[\d_.:]*", name) is not None


def stem(name: str) -> tuple[str, ...]:
    """The same for both ends of a state: `h_in` and `h_out`, `memory` and `next_memory`, or `c0` and `cn`."""
    words = _words(re.sub(r"^([hc])_?[0n]$", r"\1", name.removesuffix(":0")))
    kept = tuple(word for word in words if word not in _DIRECTIONS)
    return () if all(word.isdigit() for word in kept) else kept
