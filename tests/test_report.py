import subprocess
import sys

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure

import brittle
from brittle.report.plots import STYLE, draw_lines, draw_points
from brittle.report.svg import to_svg
from brittle.runs.results import Results

FIGURES = {"metric": "return", "mean": 0.1 + 0.2, "low": None, "high": None, "n": 1, "runs": 1}
ROWS = [
    {"study": "clean", **FIGURES},
    {"study": "clone", "method": 'a, "b"', "demos": 1000, **FIGURES, "low": -1e-7, "high": 1, "by_seed": [1.0, 2.0]},
]


def finished(folder, rows):
    results = Results(command="audit", settings={"agent": "agent"}, versions={}, measurements=rows)
    (folder / "results.json").write_text(results.model_dump_json())
    return results


@pytest.mark.parametrize("rows", [ROWS, ROWS[:1], []])
def test_the_csv_is_that_of_the_frame(rows, tmp_path):
    results = finished(tmp_path, rows)
    brittle.write_report(tmp_path)
    assert (tmp_path / "measurements.csv").read_text() == results.to_frame().to_csv(index=False, lineterminator="\n")


def test_a_report_needs_no_other_library_after_warming_up(tmp_path):
    finished(tmp_path, ROWS)
    code = """
import sys, platformdirs, brittle.report
assert "matplotlib" not in sys.modules
brittle.report.warm_up()
loaded = {name.partition(".")[0] for name in sys.modules}
brittle.write_report(sys.argv[1])
assert {name.partition(".")[0] for name in sys.modules} <= loaded | sys.stdlib_module_names
assert not loaded & {"pandas", "scipy"}
"""
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


def lines(axes):
    rows = [FIGURES | {"mean": -123456 * size, "size": size} for size in (0.03, 1, 5)]
    draw_lines(axes, dict.fromkeys("abcde", rows), "size")


def points(axes):
    draw_points(axes, {"a method with a long name": FIGURES, "another": FIGURES | {"mean": 1e-5}}, bool)


@pytest.mark.parametrize("draw", [lines, points])
def test_a_plot_lies_where_constrained_layout_puts_it(draw):
    with mpl.rc_context(STYLE):
        ours, theirs = (Figure(figsize=(5, 3.6), dpi=288, layout=layout) for layout in (None, "constrained"))
        for figure in (ours, theirs):
            draw(figure.add_subplot(xlabel="x", ylabel="y"))
        to_svg(ours, "name")
        if ours.legends:
            theirs.legend(loc="outside lower center", ncols=2, fontsize=9.5)
        theirs.draw_without_rendering()
    np.testing.assert_allclose(ours.axes[0].get_position(), theirs.axes[0].get_position(), atol=0.01)
    np.testing.assert_allclose(ours.axes[0].viewLim, theirs.axes[0].viewLim)
