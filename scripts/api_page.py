"""Writes docs/api.md from the signatures, docstrings and commented fields of what `brittle` exports."""

import inspect
import re

import brittle
from brittle.commands.clone import Copy
from brittle.commands.compare import Change, Comparison
from brittle.commands.detect import Detection
from brittle.commands.evaluate import Evaluation
from brittle.commands.replay import Replayed
from brittle.runs.results import Finding, Verdict
from brittle.studies.sturdier import Standing

RETURNED = (Finding, Verdict, Detection, Evaluation, Copy, Replayed, Comparison, Standing, Change)
ONLY = {"Agent": ("act", "new_episode"), "FaultyEnv": ()}  # the rest of these is brittle's or Gymnasium's own business
INTRODUCTION = """\
<!-- Written by `make pages` from the code. -->

# API reference

[Python](python.md) shows how these are used. A command's twin takes [that command's options](options.md) as keywords.
"""


def type_text(annotation):
    """As source, spelled the same by every version of Python."""
    if isinstance(annotation, str):
        return annotation
    text = re.sub(r"\b(typing|collections\.abc|pathlib(\._local)?)\.", "", inspect.formatannotation(annotation))
    return re.sub(r"^Optional\[(.*)\]$", r"\1 | None", text)


def _call(name, function, *, is_twin=False):
    signature = inspect.signature(function)
    words = []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and is_twin:
            words.append("**options")
            break
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if parameter.name != "self":
            has_default = parameter.default is not parameter.empty and not is_twin
            stars = "**" * (parameter.kind is parameter.VAR_KEYWORD)
            words.append(f"{parameter.name}={parameter.default!r}" if has_default else stars + parameter.name)
    gives = re.sub(r"\b(\w+\.)+", "", type_text(signature.return_annotation))
    return f"`{name}({', '.join(words)})`" + (f" → `{gives}`" if gives != "None" else "")


def _function(name, function):
    description, is_twin, _ = inspect.getdoc(function).partition("\n\nArgs:")
    keywords = [one.name for one in inspect.signature(function).parameters.values() if one.kind is one.KEYWORD_ONLY]
    options = f"\n\nOptions: {', '.join(f'`{keyword}`' for keyword in keywords)}." if is_twin and keywords else ""
    return f"### {name}\n\n{_call(name, function, is_twin=bool(is_twin))}\n\n{description}{options}\n"


def _fields(kind):
    pattern = r"^    (\w+): (.+?)(?: = .+?)?(?:  # (.+))?$"
    return re.findall(pattern, inspect.getsource(kind), re.MULTILINE)


def _member(name, member):
    is_property = isinstance(member, property)
    usage = f"`{name}`" if is_property else _call(name, member)
    return f"- {usage}: {' '.join(inspect.getdoc(member).split())}"


def _class(kind):
    name = kind.__name__
    parts = [f"### {name}"]
    if "__init__" in vars(kind) and "__dataclass_fields__" not in vars(kind):
        parts.append(_call(name, kind.__init__))
    parts.append(inspect.cleandoc(vars(kind)["__doc__"]))
    if name not in ONLY and (fields := _fields(kind)):
        rows = (f"- `{field}: {annotation}`{f': {meaning}' * bool(meaning)}" for field, annotation, meaning in fields)
        parts.append("\n".join(rows))
    public = {
        own: member
        for own, member in vars(kind).items()
        if (inspect.isfunction(member) or isinstance(member, property)) and not own.startswith("_")
    }
    parts.append("\n".join(_member(own, public[own]) for own in ONLY.get(name, public)))
    return "\n\n".join(filter(None, parts)) + "\n"


def page():
    exported = {name: getattr(brittle, name) for name in sorted(brittle.__all__)}
    functions = [_function(name, value) for name, value in exported.items() if inspect.isfunction(value)]
    classes = [_class(value) for value in exported.values() if inspect.isclass(value)]
    returned = map(_class, RETURNED)
    return "\n".join([INTRODUCTION, "## Functions\n", *functions, "## Classes\n", *classes, "## Results\n", *returned])
