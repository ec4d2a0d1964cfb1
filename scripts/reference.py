"""Writes what follows from the code: docs/options.md, docs/api.md, and the stub that gives editors the signatures."""

import inspect
import itertools
import subprocess
import sys
import textwrap
from pathlib import Path

import api_page
from api_page import type_text

from brittle import api
from brittle.cli.flags import is_required, placeholder
from brittle.cli.main import COMMANDS
from brittle.settings.signature import options_class

ROOT = Path(__file__).parent.parent
STUB = ROOT / "src" / "brittle" / "api.pyi"

INTRODUCTION = """\
<!-- Written by `make pages` from src/brittle/settings. -->

# Options

`brittle COMMAND --help` shows the same. In [Python](python.md) an option is a keyword, with underscores for dashes.
`N` is a whole number, `X` any number, and `,...` a list with commas.

## Options from a file

`--config FILE`, or `config=` in Python, reads any of a command's options and arguments from TOML.

```toml
agent = "agents/ppo.zip"
env = "CartPole-v1"
preset = "quick"
epsilons = [0.01, 0.05]
fail-below = 400
require = ["clean_return>=475", "forced_actions>=5"]

[env-kwargs]
sutton_barto_reward = false
```

- A key is the option's name, with dashes or underscores. A key that the command does not take is an error.
- An option that is given directly replaces the file's value, whole: one `--require` replaces all of the file's rules.
- Relative paths, `file.py:name` among them, start at the file's folder. Nothing in `env-kwargs` is changed.
- The file can name code to run, as the command line can.
"""

STUB_HEAD = """\
# Written by `make pages` from brittle.settings.

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from brittle.agents.base import Agent
from brittle.commands.clone import Copy
from brittle.commands.compare import Comparison
from brittle.commands.detect import Detection
from brittle.commands.evaluate import Evaluation
from brittle.commands.replay import Replayed
from brittle.demos.base import Demonstrations
from brittle.runs.results import Results
"""


def row(option):
    usage = f"{option.flag} {placeholder(option)}".strip()
    meaning = f"{option.help} **Required.**" if is_required(option) else option.help
    return f"| `{usage}` | {meaning} |"


def section(command):
    kind = options_class(command)
    lines = [f"## {command.__name__}", "", kind.__doc__, "", "| Option | Meaning |", "|---|---|"]
    for heading, options in itertools.groupby(kind.options(), lambda option: option.heading):
        if heading:
            lines.append(f"| **{heading}** | |")
        lines += map(row, options)
    return "\n".join(lines) + "\n"


def declaration(function):
    signature = inspect.signature(function)
    parameters = []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parameters:
            parameters.append("*")
        parameters.append(f"{parameter.name}: {type_text(parameter.annotation)} = {parameter.default!r}")
    docstring = textwrap.indent(f'"""{function.__doc__}\n"""', " " * 4)
    return (
        f"def {function.__name__}({', '.join(parameters)}) -> {type_text(signature.return_annotation)}:\n{docstring}\n"
    )


def stub():
    twins = [value for value in vars(api).values() if hasattr(value, "__signature__")]
    source = "\n".join([STUB_HEAD, *map(declaration, twins)])
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", STUB]
    return subprocess.run(formatter, input=source, capture_output=True, encoding="utf-8", check=True).stdout


def page():
    return "\n".join([INTRODUCTION, *map(section, COMMANDS)])


GENERATED = {ROOT / "docs" / "options.md": page, ROOT / "docs" / "api.md": api_page.page, STUB: stub}


def write():
    for path, make in GENERATED.items():
        path.write_text(make(), encoding="utf-8")


if __name__ == "__main__":
    write()
