"""Runs the commands of docs/example.md, and keeps what they print and a picture of the scorecard."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parent.parent
STEPS = ("audit", "harden", "gate")


def commands():
    page = (ROOT / "docs" / "example.md").read_text(encoding="utf-8")
    return dict(zip(STEPS, re.findall(r"```console\n(brittle .*?)```", page, re.DOTALL), strict=True))


def photograph(report):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1120, "height": 800})
        page.goto(report.as_uri())
        box = page.locator("#scorecard").bounding_box()
        clip = {"x": 0, "y": 0, "width": 1120, "height": box["y"] + box["height"] + 12}
        page.screenshot(path=ROOT / "docs" / "scorecard.png", clip=clip)


def main():
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(ROOT / "examples" / "greenhouse.py", folder)
        for step, command in commands().items():
            process = subprocess.run(
                command, shell=True, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True
            )
            scorecard = process.stdout.partition(b"\n\n")[2] if process.stdout[:1] != b"\n" else process.stdout[1:]
            (ROOT / "results" / f"example_{step}.txt").write_bytes(scorecard)
        photograph(Path(folder) / "audit" / "report.html")


if __name__ == "__main__":
    main()
