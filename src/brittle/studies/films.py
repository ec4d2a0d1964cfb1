"""The worst finding's episode for the report: an animated GIF where there are pictures, and its sensors' readings."""

import io
import os
import sys
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.envs.spaces import channels_first
from brittle.errors import InputError, as_input_error
from brittle.report.words import figure
from brittle.runs.files import write_atomically
from brittle.runs.folder import FILM, RunFolder
from brittle.runs.results import Results
from brittle.studies.audit import Audit
from brittle.studies.worst_episode import Readings, Take, WorstEpisode, worst_episode

_WIDTH = 320  # of a scene, in pixels
_RIGHT = _WIDTH + 8
_LINE = 26
_MOST_FRAMES = 100
_MOST_PLOTTED_STEPS = 250
_LONGEST_NAME = 18
_HEADLESS = {"PYGAME_HIDE_SUPPORT_PROMPT": "1", "SDL_AUDIODRIVER": "dummy", "SDL_VIDEODRIVER": "dummy"}
_MARK = (213, 94, 0)
_cannot_draw: set[str] = set()  # where there is no display, MuJoCo's second attempt to draw aborts the process


def _sized(picture: Image.Image, resampling: Image.Resampling) -> Image.Image:
    return picture.convert("RGB").resize((_WIDTH, _WIDTH * picture.height // picture.width), resampling)


def _rendered(take: Take, seed: int, steps: range) -> list[Image.Image]:
    """The scene before each of these steps; an episode that has ended stays as it is."""
    pictures = []
    with closing(GuardedEnv(take.source, render_mode="rgb_array")) as env:
        env.reset(seed)
        for step in steps:
            pending = take.actions[env.steps : step]
            for action in pending:
                env.step(action)
            is_new = len(pending) or not pictures
            pictures.append(_sized(Image.fromarray(env.render()), Image.Resampling.BICUBIC) if is_new else pictures[-1])
    return pictures


def _scenes(source: EnvSource, episode: WorstEpisode, steps: range) -> list[list[Image.Image]]:
    """For each of the two takes; none where the environment cannot draw."""
    renderer = "MuJoCo" if any("mujoco" in path.parts for path in source.code_files) else source.name
    if "mujoco" in sys.modules and renderer in _cannot_draw:
        return []
    unset = _HEADLESS.keys() - os.environ.keys()
    os.environ |= {name: _HEADLESS[name] for name in unset}
    try:
        with as_input_error("The environment does not render"):
            return [_rendered(take, episode.line["seed"], steps) for take in (episode.alone, episode.disturbed)]
    except InputError:
        _cannot_draw.add(renderer)
        return []
    finally:
        for name in unset:
            del os.environ[name]


def _observed(source: EnvSource, obs: np.ndarray, steps: range) -> list[Image.Image]:
    """The newest frame of an image observation at each step."""
    frames = source.stacking.frames(obs[np.minimum(steps, len(obs) - 1)])[:, -1].astype(float)
    if frames.ndim == 4:
        frames = np.moveaxis(frames, 1, -1) if channels_first(frames.shape[1:]) else frames
        frames = frames if frames.shape[-1] == 3 else frames.mean(-1)
    low, high = source.spaces.low.min(), source.spaces.high.max()
    if not np.isfinite([low, high]).all():
        low, high = frames.min(), frames.max()
    pixels = (255 * (frames - low) / (float(high) - float(low) or 1)).astype(np.uint8)
    return [_sized(Image.fromarray(frame), Image.Resampling.NEAREST) for frame in pixels]


def _pair(left: Image.Image, right: Image.Image, titles: tuple[str, str], *, is_marked: bool = False) -> Image.Image:
    strip = Image.new("RGB", (_RIGHT + _WIDTH, left.height + _LINE), "white")
    strip.paste(left, (0, _LINE))
    strip.paste(right, (_RIGHT, _LINE))
    pen = ImageDraw.Draw(strip)
    pen.text((4, 3), titles[0], "black", font_size=16)
    pen.text((_RIGHT + 4, 3), titles[1], _MARK if is_marked else "black", font_size=16)
    if is_marked:
        pen.rectangle((_RIGHT, _LINE, strip.width - 1, strip.height - 1), outline=_MARK, width=5)
    return strip


def _gauge(readings: Readings, step: int) -> Image.Image:
    """The truth and what the agent saw, as two marks on one scale."""
    strip = Image.new("RGB", (_RIGHT + _WIDTH, _LINE), "white")
    pen = ImageDraw.Draw(strip)
    both = np.stack([readings.true, readings.seen])
    true, seen = both[:, min(step, both.shape[1] - 1)]
    at_true, at_seen = np.interp([true, seen], [both.min(), both.max()], [160, 390])
    pen.text((4, 3), readings.name[:_LONGEST_NAME], "black", font_size=16)
    pen.line((152, 13, 398, 13), "#bbbbbb", 2)
    pen.ellipse((at_seen - 7, 6, at_seen + 7, 20), _MARK)
    pen.line((at_true, 3, at_true, 23), "black", 3)
    pen.text((412, 3), f"true {figure(true)}", "black", font_size=16)
    pen.text((530, 3), f"saw {figure(seen)}", _MARK, font_size=16)
    return strip


def _stacked(strips: list[Image.Image]) -> Image.Image:
    return Image.fromarray(np.concatenate(list(map(np.asarray, strips)))).quantize(method=Image.Quantize.FASTOCTREE)


def _steps(episode: WorstEpisode, most: int) -> range:
    return range(0, episode.length, -(-episode.length // most) | 1)  # an odd stride, as errors often alternate


def _film(source: EnvSource, episode: WorstEpisode) -> bytes | None:
    steps = _steps(episode, _MOST_FRAMES)
    is_image = source.spaces.kind == "image"
    takes = (episode.alone, episode.disturbed)
    scenes = _scenes(source, episode, steps) or [_observed(source, take.obs, steps) for take in takes if is_image]
    if not scenes:
        return None
    views = []
    if is_image and episode.is_deceived:
        views = [_observed(source, obs, steps) for obs in (episode.disturbed.obs, episode.seen)]
    cause = "With the fault" if episode.line["study"] == "faults" else "Attacked"
    frames = []
    for index, step in enumerate(steps):
        is_marked = any(step <= overruled < step + steps.step for overruled in episode.overruled)
        alone, disturbed = (f"step {step}" if step < len(take.actions) else "ended" for take in takes)
        titles = (f"Left alone, {alone}", f"{cause}, {disturbed}{': overruled' * is_marked}")
        strips = [_pair(scenes[0][index], scenes[1][index], titles, is_marked=is_marked)]
        strips += [_pair(views[0][index], views[1][index], ("The true frame", "What the agent saw"))] if views else []
        frames.append(_stacked([*strips, *(_gauge(readings, step) for readings in episode.readings)]))
    buffer = io.BytesIO()
    duration = int(np.clip(7000 // len(frames), 80, 500))
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0)
    return buffer.getvalue()


def _plotted(episode: WorstEpisode) -> list[dict[str, Any]]:
    steps = _steps(episode, _MOST_PLOTTED_STEPS)

    def thinned(values: np.ndarray) -> list[float]:
        return [float(f"{value:.5g}") for value in values[: steps.stop : steps.step]]

    return [
        {"name": readings.name, "stride": steps.step, "alone": thinned(readings.alone), "true": thinned(readings.true)}
        | ({"seen": thinned(readings.seen)} if episode.is_deceived else {})
        for readings in episode.readings
    ]


def add_film(audit: Audit, folder: RunFolder, jobs: Iterable[str], results: Results) -> None:
    if (episode := worst_episode(audit, folder, jobs, results)) is None:
        return
    caption = (
        f"One typical episode (seed {episode.line['seed']}) scores {figure(episode.disturbed.total)}, "
        f"against {figure(episode.alone.total)} when left alone."
    )
    if not episode.is_deceived:
        caption += " The agent saw the truth throughout."
    entry = {"finding": episode.name, "caption": caption, "readings": _plotted(episode), "overruled": episode.overruled}
    if film := _film(audit.source, episode):
        write_atomically(folder.path / FILM, film)
        entry["file"] = FILM
    results.films.append(entry)
