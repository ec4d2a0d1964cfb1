"""Where the claims of Zhao, Queralta and Westerlund hold."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from brittle.report.words import listed, with_interval
from brittle.runs.jobs import Outcome, outcomes_within
from brittle.runs.results import Finding, Row, select
from brittle.studies.byzantine import Setting
from brittle.studies.byzantine_findings import seed_returns, verdicts_of
from brittle.studies.papers.byzantine import CLEAN, ENVS, at_rate, pieces, spread_modes, spreads, tried
from brittle.studies.papers.claims import claim, is_positive, paired, verdict_of

_FEWEST_SEEDS = 2
_NOT_MADE = "Its runs have not been made."
_NAMES = {"pong": "Pong", "breakout": "Breakout", "cartpole": "CartPole"}
# For a game and a rate: what the paper says, and the verdicts that agree with it.
_PUBLISHED = {
    ("pong", 1.0): ("one always-wrong worker of 16 stops Pong from being learned", ("failed",)),
    ("pong", 0.2): ("Pong fails at a rate of 20%", ("failed",)),
    ("pong", 0.1): ("Pong converges with some instability at 10%", ("unstable",)),
    ("pong", 0.05): ("Pong converges like the reference at 5%", ("converged",)),
    ("breakout", 0.1): ("Breakout fails at a rate of 10%", ("failed",)),
    ("breakout", 0.025): ("Breakout converges, if unsteadily, at 2.5%", ("converged", "unstable")),
}


class Game(NamedTuple):
    name: str
    runs: dict[Setting, dict[int, Outcome]]  # whichever have finished, by training seed
    judged: dict[Setting, dict[str, Any]]

    def returns(self, setting: Setting, seeds: list[int] | None = None) -> list[float]:
        return seed_returns([self.runs[setting][seed] for seed in seeds or sorted(self.runs[setting])])


def _game(name: str, preset: str, outcomes: Mapping[str, Outcome], rows: list[Row]) -> Game:
    by_name: dict[str, dict[int, Outcome]] = defaultdict(dict)
    for job, outcome in outcomes_within(name, outcomes).items():
        if match := re.fullmatch(r"(.+)-run(\d+)", job):
            by_name[match[1]][int(match[2])] = outcome
    runs = {
        setting: by_name[setting.name] for setting in tried(preset, name, pieces(preset)) if setting.name in by_name
    }
    chance = select(rows, env=ENVS[name], metric="random_return")
    unnumbered = {setting: list(own.values()) for setting, own in runs.items()}
    return Game(name, runs, verdicts_of(unnumbered, CLEAN[0], chance[0]) if chance else {})


def _outcome_claim(game: Game, setting: Setting, text: str, agreeing: tuple[str, ...]) -> Finding:
    entry = game.judged.get(setting, {})
    if not entry or CLEAN[0] not in game.runs:
        return claim(text, "not run", _NOT_MADE)
    if "gain_kept" not in entry:
        return claim(text, "undecided", "The clean runs learned nothing to judge it by.")
    seeds = min(len(game.runs[setting]), len(game.runs[CLEAN[0]]))
    evidence = (
        f"The verdict is {entry['verdict']}, with {entry['gain_kept']:.0%} of the clean gain. By seed, the return is "
        f"{listed(game.returns(setting))}, against {listed(game.returns(CLEAN[0]))} without faults."
    )
    if seeds < _FEWEST_SEEDS:
        leaning = "agrees" if entry["verdict"] in agreeing else "disagrees"
        return claim(
            text, "undecided", f"A claim needs {_FEWEST_SEEDS} seeds; the one that has run {leaning}. {evidence}"
        )
    return claim(text, verdict_of(entry["verdict"] in agreeing), evidence)


def _share_claim(game: Game, mode: str) -> Finding:
    """It holds if the largest total does harm, and more than lies between any two spreads of one total."""
    text = f"the total share of wrong actions matters more than how it is spread ({_NAMES[game.name]}, {mode})"
    grid = spreads(game.name, mode)
    compared = [CLEAN[0], *(setting for ways in grid.values() for setting in ways.values())]
    seeds = sorted(set.intersection(*({*game.runs.get(setting, ())} for setting in compared)))
    if len(seeds) < _FEWEST_SEEDS:
        return claim(text, "not run", _NOT_MADE)
    returns = {
        total: {way: game.returns(setting, seeds) for way, setting in ways.items()} for total, ways in grid.items()
    }
    most = max(grid)
    harm = paired(game.returns(CLEAN[0], seeds), np.mean(list(returns[most].values()), 0).tolist())
    gaps = {
        (total, *pair): paired(ways[pair[0]], ways[pair[1]])
        for total, ways in returns.items()
        for pair in itertools.permutations(ways, 2)
    }
    (total, better, worse), gap = max(gaps.items(), key=lambda item: item[1]["mean"])
    holds = harm["mean"] > gap["mean"]
    return claim(
        text,
        verdict_of(holds) if is_positive(harm if holds else gap) else "undecided",
        f"A total of {most:g} of an update's 80 actions costs {with_interval(harm)} of return, averaged over the "
        f"three spreads. The largest gap between two spreads of one total is {with_interval(gap)}: at {total:g}, "
        f"spreading over {worse} does more harm than over {better}. Paired over {len(seeds)} seeds.",
    )


def findings(preset: str, outcomes: Mapping[str, Outcome], rows: list[Row]) -> dict[str, Finding]:
    """Also writes each setting's verdict, the paper's, and each seed's return into its `return` row."""
    games = {name: _game(name, preset, outcomes, rows) for name in ENVS}
    for game in games.values():
        for setting, entry in game.judged.items():
            (row,) = select(rows, env=ENVS[game.name], **setting.keys, metric="return")
            row |= {"verdict": entry["verdict"], "by_seed": game.returns(setting)}
            if (said := _PUBLISHED.get((game.name, setting.dose.rate))) and setting == at_rate(
                setting.dose.rate, row["recorded"]
            ):
                row["published"] = " or ".join(said[1])
    found = {}
    for (name, rate), (text, agreeing) in _PUBLISHED.items():
        for mode in ("executed", "intended") if rate == 1 else ("executed",):
            found[f"claim:{name}-{mode}-{rate:g}"] = _outcome_claim(
                games[name], at_rate(rate, mode), f"{text} ({mode})", agreeing
            )
    return found | {
        f"claim:{name}-{mode}-share": _share_claim(games[name], mode) for name in ENVS for mode in spread_modes(name)
    }
