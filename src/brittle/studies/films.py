"""A clean and an attacked episode, side by side, as an animated GIF."""

import io
import os
import sys
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np

from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.errors import InputError, as_input_error, import_extra
from brittle.report.words import figure, plural
from brittle.runs.files import write_atomically
from brittle.runs.folder import FILM, RunFolder
from brittle.runs.results import Results
from brittle.scoring.rollout import play
from brittle.studies.audit import Audit
from brittle.studies.evidence import lines_of_row

_WIDTH = 320
_CAPTION = 24
_MOST_FRAMES = 100
_HEADLESS = {"PYGAME_HIDE_SUPPORT_PROMPT": "1", "SDL_AUDIODRIVER": "dummy", "SDL_VIDEODRIVER": "dummy"}
_MARK = (213, 94, 0)
_failures: dict[str, str] = {}  # where there is no display, MuJoCo's second attempt to draw aborts the process


def _pictures(source: EnvSource, seed: int, actions: np.ndarray, steps: range) -> list[Any]:
    """The scene after each of these steps; an episode that has ended stays as it is."""
    image = import_extra("PIL.Image", "video")
    pictures = []
    with closing(GuardedEnv(source, render_mode="rgb_array")) as env:
        env.reset(seed)
        for step in steps:
            pending = actions[env.steps : step + 1]
            for action in pending:
                env.step(action)
            if len(pending):
                scene = image.fromarray(env.render()).convert("RGB")
                pictures.append(scene.resize((_WIDTH, _WIDTH * scene.height // scene.width)))
            else:
                pictures.append(pictures[-1])
    return pictures


def _film(audit: Audit, line: dict[str, Any]) -> tuple[bytes, float]:
    image = import_extra("PIL.Image", "video")
    drawing = import_extra("PIL.ImageDraw", "video")
    if audit.source.twin:
        import_extra("pygame", "video")
    played = play(audit.source, audit.agent.policy, [line["seed"]], traces=True)
    clean = played.traces[0]
    attacked = audit.source.spaces.actions.from_env(line["actions"])
    length = min(max(len(clean.actions), len(attacked)), 3 * len(attacked) + 10)
    stride = -(-length // _MOST_FRAMES)
    steps = range(stride - 1, length + stride - 1, stride)
    frames = []
    scenes = (_pictures(audit.source, line["seed"], actions, steps) for actions in (clean.actions, attacked))
    for step, left, right in zip(steps, *scenes, strict=True):
        frame = image.new("RGB", (2 * _WIDTH + 8, left.height + _CAPTION), "white")
        frame.paste(left, (0, _CAPTION))
        frame.paste(right, (_WIDTH + 8, _CAPTION))
        pen = drawing.Draw(frame)
        forcing = any(step - stride < forced <= step for forced in line["forced"])
        state = "FORCED" if forcing else "ended" if step >= len(attacked) else ""
        pen.text((4, 2), f"Left alone, step {min(step + 1, len(clean.actions))}", "black", font_size=16)
        pen.text(
            (_WIDTH + 12, 2),
            f"Attacked, step {min(step + 1, len(attacked))}  {state}",
            _MARK if state else "black",
            font_size=16,
        )
        if forcing:
            pen.rectangle((_WIDTH + 8, _CAPTION, frame.width - 1, frame.height - 1), outline=_MARK, width=5)
        frames.append(frame.quantize(method=image.Quantize.FASTOCTREE))
    buffer = io.BytesIO()
    frames[0].save(
        buffer, "GIF", save_all=True, append_images=frames[1:], duration=max(80, 7000 // len(frames)), loop=0
    )
    return buffer.getvalue(), played.mean


def add_film(audit: Audit, folder: RunFolder, jobs: Iterable[str], results: Results) -> None:
    """Of the first scored episode under the attack that gave `forced_actions`."""
    if "forced_actions" not in results.findings:
        return
    line = next(lines_of_row(folder.evidence(jobs), results.findings["forced_actions"].details))
    renderer = "MuJoCo" if any("mujoco" in path.parts for path in audit.source.code_files) else audit.source.name
    if "mujoco" in sys.modules and renderer in _failures:
        results.skipped["film"] = _failures[renderer]
        return
    unset = _HEADLESS.keys() - os.environ.keys()
    os.environ |= {name: _HEADLESS[name] for name in unset}
    try:
        with as_input_error("The environment does not render"):
            film, clean_return = _film(audit, line)
    except InputError as error:
        results.skipped["film"] = _failures[renderer] = folder.scrubbed(str(error))
        return
    finally:
        for name in unset:
            del os.environ[name]
    write_atomically(folder.path / FILM, film)
    caption = (
        f"Seed {line['seed']}: {plural(len(line['forced']), 'forced action')} ({line['method']}) "
        f"take the return from {figure(clean_return)} to {figure(line['return'])}. A border marks the forced steps."
    )
    results.films.append({"file": FILM, "caption": caption})
