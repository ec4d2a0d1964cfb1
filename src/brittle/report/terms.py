"""The field's terms and the methods' names, in plain words, for the section of a report that first uses each."""

import re
from collections.abc import Iterable

from brittle.runs.results import Row

# For each term: what finds it in a text, and what it means.
_TERMS = {
    "return": (r"[Rr]eturn\b", "An episode's score: the sum of its rewards. Figures are means over episodes."),
    "failure line": ("failure line", "The score at or below which the agent counts as failed."),
    "95% interval": ("95% interval", "Where the true mean very likely lies. Figures show it as a band or a whisker."),
    "training seed": ("training seed", "One training run, with its own random numbers."),
    "blind play": ("blind play", "Acting without looking: at random, or always alike."),
    "gain": (r"(?:'s|clean) gain", "How much more the agent scores than one that acts without looking."),
    "greedy": ("greedy", "The agent always takes the action that it likes best."),
    "sampled": ("sampled actions", "The agent draws each action from its probabilities."),
    "feature spread": (
        "feature spread",
        "How much a reading usually varies: its standard deviation in the agent's own episodes.",
    ),
    "raw units": ("raw (?:observation )?units", "The units in which the environment gives its readings."),
    "ε": ("ε", "The largest error that an attacker may add to each reading."),
    "bias": (r"\b[Bb]ias", "A sensor reads too high, or too low, by a fixed amount."),
    "dropout": (r"\bdropout", "A reading is lost, so the agent gets the last one again."),
    "sticky action": ("[Ss]ticky action", "A command is lost, so the last one is carried out again."),
    "forced action": ("[Ff]orced action", "An attacker replaces the agent's action with one of its own choosing."),
    "budget": (r"\b[Bb]udget", "How many actions an attacker may force in an episode."),
    "regret": ("[Rr]egret", "How much of its score the agent loses."),
    "control": (
        r"\bcontrols?\b",
        "The same trial without the cleverness, to show what chance or plain training would give.",
    ),
    "weights": ("the weights", "The numbers in the agent's network. An attacker who has them knows the agent wholly."),
    "queries": (r"\bqueries", "Asking the agent what it would do, given an observation."),
    "watched step": (
        "[Ww]atched step",
        "One observation, with the action that the agent took, as a log would hold them.",
    ),
    "agreement": ("[Aa]greement", "The share of the agent's own states in which a copy takes the same action."),
    "transfer": ("[Tt]ransfers", "An error that was made to fool a copy, and fools the agent too."),
    "perturbation": ("[Pp]erturbation", "An action that an attack changed."),
    "DQfD": ("DQfD", "A way to copy an agent that learns from watching it, and then from the rewards."),
    "CRoP": ("CRoP", "A defence against copying: the agent picks at random among actions that are nearly as good."),
    "Ω": ("Ω", "How much worse than the best an action may be, for CRoP to pick it."),
    "rate": (r"\b(?:a|[Ff]ault) rate", "The share of a faulty worker's steps that go wrong."),
    "converges": ("converge", "Training ends with at least 90% of the gain that it has without faults, and steadily."),
    "unstable": ("unstable", "Training neither converges nor fails."),
    "executed": (r"\bexecuted", "The learner is told the wrong action that the worker really took."),
    "intended": (r"\bintended", "The learner is told the action that was meant, while the worker took another."),
    "quarantine": (
        "[Qq]uarantine",
        "A defence that tests each worker, and leaves those that it flags out of training.",
    ),
    "suspicion": ("[Ss]uspicion", "The evidence against a worker. At 1 it is flagged."),
    "false-alarm rate": ("false-alarm rate", "The most that the chance may be of flagging anyone in a healthy fleet."),
}
_COPIES = {
    "bc": "A copy that only imitates the watched actions (behaviour cloning).",
    "dqfd": "A copy that also learns from the rewards, in the simulator.",
}
_METHODS = {
    "perturb": {
        "worst": "The lowest score of any attack with errors up to that size.",
        "corners": "The control: the largest errors, with random signs.",
        "offset": "One fixed error throughout, as from miscalibrated sensors.",
        "pgd": "At each step, the error that most turns the agent from its own action.",
        "mad": "At each step, the error that moves the agent's action furthest.",
        "fgsm": "At each step, one push along the gradient.",
        "pgd-fixed": "Errors that draw the agent towards one action throughout.",
        "sampled-fixed": "Errors that draw the agent towards one action, found by trying many.",
        "learned": "A trained adversary chooses which action to draw the agent towards.",
        "evolved": "A simple rule, tuned by evolution, chooses which action to draw the agent towards.",
        "evolved-error": "A simple rule, tuned by evolution, chooses the errors themselves.",
        "search": "The errors are planned ahead for each episode, in the simulator.",
        "query": "At each step, the attacker asks the agent about a few errors, and takes the worst.",
    },
    "timing": {
        "search": "Tries many schedules of forced actions for each episode, in the simulator.",
        "learned": "A trained adversary chooses when to strike, and with which action.",
        "algorithm2": "The imitation paper's adversary, which learns when to force a copy's worst action.",
        "q-gap": "Strikes where the best and the worst action differ most, by the agent's network or a copy.",
        "always": "Forces a copy's worst action at every step.",
        "untrained": "A control: timing by a network that has learned nothing.",
        "random": "The control: wrong actions at random steps.",
    },
    "clone": _COPIES | {"no-demos": "The control: a new agent, trained on the rewards with nothing to watch."},
    "transfer": _COPIES
    | {
        "white-box": "Errors made on the agent itself, with its weights.",
        "untrained": "A control: errors made on a network that has learned nothing.",
        "noise": "A control: errors with random signs.",
    },
    "byzantine": {
        "median": "A defence: the median of the workers' gradients takes the place of their mean.",
        "trimmed-mean": "A defence: the extreme gradients are left out of the mean.",
        "krum": "A defence: only the gradient that lies nearest the others is used.",
        "geometric-median": "A defence: the point nearest all the gradients is used.",
        "centered-clipping": "A defence: each gradient may move the update only so far.",
    },
}
_BY_WAY_OF = {"copy": "It works on a copy, without the agent's weights.", "query": "It only asks the agent."}


def method_meaning(study: str, name: str) -> str | None:
    known = _METHODS.get(study, {})
    way, _, method = name.partition("-")
    return f"{known[method]} {_BY_WAY_OF[way]}" if way in _BY_WAY_OF and method in known else known.get(name)


class Glossary:
    """Gives each term once."""

    def __init__(self) -> None:
        self._explained: set[tuple[str, str]] = set()

    def new_in(self, text: str, rows: Iterable[Row] = ()) -> list[tuple[str, str]]:
        """`rows` say whose methods the text may name."""
        found = [(term, meaning) for term, (pattern, meaning) in _TERMS.items() if re.search(pattern, text)]
        for study, name in dict.fromkeys((row["study"], row.get("method") or row.get("defence", "")) for row in rows):
            is_named = name and re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)
            if is_named and (meaning := method_meaning(study, name)):
                found.append((name, meaning))
        new = [pair for pair in dict.fromkeys(found) if pair not in self._explained]
        self._explained.update(new)
        return new
