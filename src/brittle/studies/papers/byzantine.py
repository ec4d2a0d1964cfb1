"""The experiments of Zhao, Queralta and Westerlund, in pieces that add up."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from brittle.runs.jobs import Job, within
from brittle.settings import A2C_ROLLOUT, Dose, ReproduceSettings, dose_for
from brittle.studies import byzantine as study
from brittle.studies.byzantine import NO_FAULT, Fleet, Setting

ENVS = {"pong": "PongNoFrameskip-v4", "breakout": "BreakoutNoFrameskip-v4", "cartpole": "CartPole-v1"}
MODES = ("executed", "intended")
_RATES = (0.025, 0.05, 0.1, 0.2, 1.0)
_REPORTED_RATES = {"pong": (1.0, 0.2, 0.1, 0.05), "breakout": (0.1, 0.025, 1.0)}  # the paper's, and Breakout's 1
_TOTALS = {"cartpole": (1.0, 2.0, 4.0), "pong": (0.5,), "breakout": (0.5,)}  # 0.5 is one worker's at a rate of 0.1
_STARK_RATE = 0.2  # from here on an Atari run learns or collapses, which two seeds show
_ATARI_COST = 300  # times a CartPole run's
CLEAN = [Setting(1, NO_FAULT, mode, "none") for mode in MODES]


_SMOKE = {"seeds": 1, "steps": 800, "episodes": 2, "max_steps": 100}
# For each preset and game: options of `brittle byzantine`.
_OPTIONS: dict[str, dict[str, dict[str, Any]]] = {
    "quick": {"pong": _SMOKE, "breakout": _SMOKE, "cartpole": {"seeds": 1, "steps": 40_000, "episodes": 10}},
    "compact": {
        "pong": {"seeds": 3, "steps": 3_000_000},
        "breakout": {"seeds": 3, "steps": 1_500_000},
        "cartpole": {"seeds": 10, "steps": 500_000},
    },
    "paper": {
        "pong": {"seeds": 3, "steps": 10_000_000, "preset": "paper"},
        "breakout": {"seeds": 3, "steps": 10_000_000, "preset": "paper"},
        "cartpole": {"seeds": 10, "steps": 500_000},
    },
}


def options(settings: ReproduceSettings, game: str) -> dict[str, Any]:
    own = _OPTIONS[settings.preset][game]
    return own | {"seeds": settings.seeds or own["seeds"], "seed": settings.seed, "episode_seed": settings.episode_seed}


def identity(preset: str) -> dict[str, Any]:
    """Without the seeds or the pieces: a job is one seed of one setting, so that more of either can join a folder."""
    return {"steps": {game: own["steps"] for game, own in _OPTIONS[preset].items()}}


def at_rate(rate: float, mode: str) -> Setting:
    return Setting(1, dose_for(rate), mode, "none")


def spreads(game: str, mode: str) -> dict[float, dict[str, Setting]]:
    """By the fleet's wrong actions an update: that total from one worker, evenly or in bursts, or from eight."""
    return {
        total: {
            "steps": at_rate(total / A2C_ROLLOUT, mode),
            "updates": Setting(1, Dose(A2C_ROLLOUT, total / A2C_ROLLOUT), mode, "none"),
            "workers": Setting(8, Dose(1, total / 8), mode, "none"),
        }
        for total in _TOTALS[game]
    }


def spread_modes(game: str) -> tuple[str, ...]:
    return MODES if game == "cartpole" else MODES[:1]


def pieces(preset: str) -> dict[str, list[Setting]]:
    """The settings of each piece, beside the clean runs."""
    if preset == "quick":
        return {game: [at_rate(1.0, mode) for mode in spread_modes(game)] for game in ENVS}
    grid = [at_rate(rate, mode) for mode in MODES for rate in _RATES]

    def spread(game: str) -> list[Setting]:
        return [
            setting for mode in spread_modes(game) for ways in spreads(game, mode).values() for setting in ways.values()
        ]

    found = {
        game: [*(at_rate(rate, "executed") for rate in rates), at_rate(1.0, "intended")]
        for game, rates in _REPORTED_RATES.items()
    }
    found["cartpole"] = grid + spread("cartpole")
    for game in _REPORTED_RATES:
        found |= {
            f"{game}-clean": [],
            f"{game}-quarantine": [Setting(1, dose_for(0.1), "executed", "quarantine")],
            f"{game}-rest": [setting for setting in grid if setting not in found[game]],
            f"{game}-spreads": spread(game),
        }
    return found


def game_of(piece: str) -> str:
    return piece.partition("-")[0]


def tried(preset: str, game: str, chosen: Iterable[str]) -> list[Setting]:
    every = pieces(preset)
    return list(
        dict.fromkeys([*CLEAN, *(setting for piece in chosen if game_of(piece) == game for setting in every[piece])])
    )


def _spared(settings: ReproduceSettings, game: str, fleet: Fleet) -> set[str]:
    """The third runs that `compact` leaves out on Atari, unless `--seeds` is given."""
    if settings.seeds or settings.preset != "compact" or game == "cartpole":
        return set()
    stark = [setting for setting in fleet.tried if setting.dose.rate >= _STARK_RATE or setting.defence != "none"]
    return {study.job_name(setting, 2) for setting in stark}


def jobs(settings: ReproduceSettings, fleets: Mapping[str, Fleet]) -> list[Job]:
    """Random play and the clean runs, and then seed by seed, so that whatever has finished can be judged."""
    by_seed: dict[str, list[Job]] = defaultdict(list)
    for game, fleet in fleets.items():
        spared = _spared(settings, game, fleet)
        chance, *runs = (job for job in study.jobs(fleet) if job.name not in spared)
        cost = 1 if game == "cartpole" else _ATARI_COST
        for job in (chance, *(replace(run, cost=cost, needs=(chance.name,)) for run in runs)):
            group = job.name.rpartition("-")[2] if "faulty" in job.name else "reference"
            by_seed[group].append(within(game, {"env": ENVS[game]}, job))
    return [job for group in by_seed.values() for job in group]
