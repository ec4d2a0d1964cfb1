"""What a report opens with, and the terminal ends with: one answer, and then a row for each question."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from brittle.report.thumbnails import Thumbnail
from brittle.runs.results import Verdict

Tone = Literal["bad", "good", "plain"]
NO_GUARANTEE = "These are the failures that were found. Others may exist, so no figure here is a guarantee."


class Entry(NamedTuple):
    question: str
    tag: str
    tone: Tone
    answer: str
    also: Sequence[str] = ()
    advice: str = ""
    thumbnail: Thumbnail | None = None


class Scorecard(NamedTuple):
    title: str
    answer: str
    context: str = ""
    entries: Sequence[Entry] = ()
    rest: Sequence[str] = ()  # what needs no row
    command: str = ""  # the one to run next
    gate: str = ""
    rules: Sequence[Verdict] = ()
    caveat: str = NO_GUARANTEE

    @property
    def key(self) -> str:
        """How to read its pictures."""
        thumbnails = [entry.thumbnail for entry in self.entries if entry.thumbnail]
        if not thumbnails:
            return ""
        *others, own = thumbnails[0].lines
        shades = " or ".join(dict.fromkeys(thumbnail.level_name for thumbnail in thumbnails))
        shown = f"the {others[0]} agent's score in grey, and the {own} one's in blue" if others else own
        return f"The pictures show {shown}. Shading means {shades}."
