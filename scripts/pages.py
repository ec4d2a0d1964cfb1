"""`make pages`: writes the tables and figures of docs/papers from the run folders in results,
and all that follows from the options."""

import re
import shutil
from pathlib import Path

from brittle.report import figures, papers
from brittle.runs.results import load_results

ROOT = Path(__file__).parent.parent
PAPERS = ("imitation", "byzantine")


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def blocks(paper, results, pictures):
    claims = [finding.details for name, finding in results.findings.items() if name.startswith("claim:")]
    rows = [
        [entry["claim"][0].upper() + entry["claim"][1:], f"**{entry['verdict']}**", entry["evidence"]]
        for entry in claims
    ]
    tables = [f"### {table.title}\n\n{markdown(table.header, table.rows)}" for table in papers.tables(results)]
    return {
        "claims": markdown(["The paper says", "Verdict", "Evidence"], rows),
        "findings": "\n".join(
            f"- {finding.sentence}" for name, finding in results.findings.items() if not name.startswith("claim:")
        ),
        "tables": "\n\n".join(tables),
        "figures": "\n\n".join(
            f"**{picture.title}.** {picture.note}\n\n![{picture.title}]({paper}/{picture.name}.svg)"
            for picture in pictures
        ),
    }


def page(paper):
    """The page's path, its text with each generated block written anew, and its pictures."""
    path = ROOT / "docs" / "papers" / f"{paper}.md"
    results = load_results(ROOT / "results" / f"reproduce-{paper}")
    pictures = figures.draw(results)
    made = blocks(paper, results, pictures)
    text = re.sub(
        r"<!-- generated: (\w+) -->.*?<!-- end -->",
        lambda match: f"<!-- generated: {match[1]} -->\n\n{made[match[1]]}\n\n<!-- end -->",
        path.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    return path, text, pictures


if __name__ == "__main__":
    import reference

    reference.write()
    for path, text, pictures in map(page, PAPERS):
        path.write_text(text, encoding="utf-8")
        shutil.rmtree(path.with_suffix(""), ignore_errors=True)
        path.with_suffix("").mkdir()
        for picture in pictures:
            (path.with_suffix("") / f"{picture.name}.svg").write_text(picture.svg, encoding="utf-8")
