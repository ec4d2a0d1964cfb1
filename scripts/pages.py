"""`make pages`: writes the manual's generated tables and figures from the rows in results,
and all that follows from the options."""

import re
import shutil
from pathlib import Path

import measured
import paper_rows

from brittle.report import figures, papers
from brittle.report.words import capitalised

ROOT = Path(__file__).parent.parent
PAPERS = {"imitation": paper_rows.imitation_results, "byzantine": paper_rows.byzantine_results}


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def blocks(paper, results, pictures):
    claims = [finding.details for name, finding in results.findings.items() if name.startswith("claim:")]
    rows = [[capitalised(entry["claim"]), f"**{entry['verdict']}**", entry["evidence"]] for entry in claims]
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


def filled(path, made):
    """A page's text, with each generated block written anew."""
    return re.sub(
        r"<!-- generated: (\w+) -->.*?<!-- end -->",
        lambda match: f"<!-- generated: {match[1]} -->\n\n{made[match[1]]}\n\n<!-- end -->",
        path.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )


def quoted(path, language):
    return f"```{language}\n{path.read_text(encoding='utf-8')}```"


def measured_pages():
    made = {name: markdown(*table(ROOT / "results")) for name, table in measured.TABLES.items()}
    made |= {path.stem: quoted(path, "text") for path in (ROOT / "results").glob("example_*.txt")}
    made["greenhouse"] = quoted(ROOT / "examples" / "greenhouse.py", "py")
    return {ROOT / "docs" / name: filled(ROOT / "docs" / name, made) for name in measured.PAGES}


def page(paper):
    """The page's path, its text and its pictures."""
    path = ROOT / "docs" / "papers" / f"{paper}.md"
    results = PAPERS[paper]()
    pictures = figures.draw(results)
    return path, filled(path, blocks(paper, results, pictures)), pictures


if __name__ == "__main__":
    import reference

    reference.write()
    for path, text in measured_pages().items():
        path.write_text(text, encoding="utf-8")
    for path, text, pictures in map(page, PAPERS):
        path.write_text(text, encoding="utf-8")
        shutil.rmtree(path.with_suffix(""), ignore_errors=True)
        path.with_suffix("").mkdir()
        for picture in pictures:
            (path.with_suffix("") / f"{picture.name}.svg").write_text(picture.svg, encoding="utf-8")
