"""The two versions of brittle that are timed: this checkout, and a release from its history."""

import compileall
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from timer import CORES, HERE, Failed, timed

RELEASE = "0.2.1"
COMMIT = "7f1399b"
ROOT = HERE.parent
MISSING = "–"


class Version(NamedTuple):
    name: str
    source: Path

    def python(self, *arguments, cache=None, cores=CORES, gpu=False, **environment):
        """Cold, unless it is given a compilation cache. Workers inherit the path, and so the source."""
        with tempfile.TemporaryDirectory() as empty:
            environment |= {
                "JAX_PLATFORMS": "" if gpu else "cpu",  # the peers have none either
                "PYTHONPATH": str(self.source),
                "JAX_COMPILATION_CACHE_DIR": str(cache or empty),
            }
            return timed(*arguments, cores=cores, **environment)

    def brittle(self, *arguments, **options):
        return self.python("-m", "brittle", *arguments, **options)

    def prepare(self):
        """Compile its bytecode, as an install does, and see that no other copy of brittle comes first."""
        compileall.compile_dir(self.source, quiet=1)
        imported = self.python("-c", "import brittle, json; print(json.dumps(brittle.__file__))").answer
        if not Path(imported).is_relative_to(self.source):
            raise Failed(f"Python imports {imported} in place of {self.source}. Run from the repository's root.")
        self.brittle("--help")  # fails early where a dependency is missing
        return self


CURRENT = Version("current", ROOT / "src")


def release(folder):
    archive = folder / f"{RELEASE}.tar"
    try:
        command = ["git", "archive", "--output", archive, "--prefix", f"{RELEASE}/", COMMIT, "src"]
        subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Failed(
            f"Cannot get release {RELEASE}: git cannot archive commit {COMMIT} here. Use a full clone "
            "(`git fetch --unshallow`), or give --alone to time only this checkout."
        ) from error
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return Version(RELEASE, folder / RELEASE / "src").prepare()


def beside(values, show):
    """This checkout's figure, then the release's in brackets."""
    ours, *others = (MISSING if value is None else show(value) for value in values)
    return " ".join([ours, *(f"({other})" for other in others)])


def ratio(seconds):
    """How many times as fast as the release this checkout is."""
    if len(seconds) < 2 or None in seconds:
        return MISSING
    ours, theirs = seconds
    return f"{theirs / ours:.2f}×"
