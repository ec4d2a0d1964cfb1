"""The tables and figures of `brittle reproduce`, each drawn from the results alone."""

from typing import Any

from brittle.report.plots import Sheet, draw_crop_cost, draw_curves, draw_lines, draw_points
from brittle.report.words import Table, figure, listed, with_interval
from brittle.runs.results import Results, Row, grouped
from brittle.settings import A2C_ROLLOUT

_FEW_SEEDS = 3


def _cell(results: Results, **keys: Any) -> str:
    return next(map(with_interval, results.rows(**keys)), "")


def _imitation_tables(results: Results) -> list[Table]:
    cases = sorted(
        {(row["target"], row["demos"]) for row in results.rows(method="dqfd")},
        key=lambda case: (case[0] != "dqn", case[0], -case[1]),
    )

    def table(title: str, columns: dict[str, dict[str, Any]]) -> Table:
        def cell(name: str, keys: dict[str, Any]) -> str:
            found = results.rows(**keys)
            return "" if not found else f"{found[0]['published']:g}" if "published" in name else with_interval(found[0])

        rows = [
            [
                target.upper(),
                f"{count:,}",
                *(cell(name, {"target": target, "demos": count} | keys) for name, keys in columns.items()),
            ]
            for target, count in cases
        ]
        return Table(title, ["Target", "Demonstrations", *columns], rows)

    def of(method: str, metric: str, study: str, **keys: Any) -> dict[str, Any]:
        return {"study": study, "method": method, "metric": metric, **keys}

    copies = {
        "Target's return": {"study": "clean", "metric": "return", "demos": None},
        "DQfD's return": of("dqfd", "return", "clone"),
        "DQfD's agreement": of("dqfd", "agreement", "clone"),
        "Agreement, bc": of("bc", "agreement", "clone"),
        "Agreement, no-demos": of("no-demos", "agreement", "clone", demos=0),
    }
    attack = {
        "Regret, published": of("algorithm2", "regret", "timing"),
        "Regret": of("algorithm2", "regret", "timing"),
        "Regret, random": of("random", "regret", "timing"),
        "Perturbations, published": of("algorithm2", "perturbations", "timing"),
        "Perturbations": of("algorithm2", "perturbations", "timing"),
        "Perturbations, always": of("always", "perturbations", "timing"),
    }
    transfers = {
        "Transfers, published": of("dqfd", "transfers", "transfer"),
        "Transfers": of("dqfd", "transfers", "transfer"),
        "bc": of("bc", "transfers", "transfer"),
    }
    transfers |= {name: of(name, "transfers", "transfer", demos=None) for name in ("white-box", "untrained", "noise")}
    defended = [
        [
            row["target"].upper(),
            f"{row['omega']:g}",
            with_interval(row),
            *(
                _cell(results, target=row["target"], omega=row["omega"], metric=metric)
                for metric in ("clone_return", "agreement")
            ),
        ]
        for row in results.rows(study="crop", metric="return")
    ]
    return [
        table("The copies", copies),
        table("Table 2: forced actions", attack),
        table("Table 3: transfers an episode", transfers),
        Table("CRoP", ["Target", "Ω", "Defended return", "Best copy's return", "Best copy's agreement"], defended),
    ]


def _game(env: str) -> str:
    return env.partition("-")[0].removesuffix("NoFrameskip")


def _spread(row: Row) -> str:
    if row["faulty"] > 1:
        return "workers"
    return "updates" if row["wrong_steps"] == A2C_ROLLOUT and row["update_share"] < 1 else "steps"


def _total(row: Row) -> float:
    """Wrong actions an update, in the whole fleet."""
    return round(row["faulty"] * row["wrong_steps"] * row["update_share"], 9)


def _by_game(results: Results) -> dict[str, list[Row]]:
    rows = sorted(
        results.rows(study="byzantine", metric="return"),
        key=lambda row: (row["env"], row["recorded"], _total(row), _spread(row), _is_defended(row)),
    )
    return grouped(rows, lambda row: _game(row["env"]))


def _is_defended(row: Row) -> bool:
    return row["defence"] != "none"


def _shows_each_seed(rows: list[Row]) -> bool:
    """With few seeds, an interval can be wider than the game's scores, and a mean can hide a run that collapsed."""
    return all(0 < len(row.get("by_seed", ())) <= _FEW_SEEDS for row in rows)


def _compared_spreads(rows: list[Row]) -> list[Row]:
    shared = {(row["recorded"], _total(row)) for row in rows if _spread(row) != "steps"}
    return [row for row in rows if (row["recorded"], _total(row)) in shared and not _is_defended(row)]


def _byzantine_tables(results: Results) -> list[Table]:
    found = []
    for game, rows in _by_game(results).items():
        each_seed = _shows_each_seed(rows)
        by_rate = [
            [
                row["recorded"] if row["rate"] else "no faults",
                f"{row['rate']:g}",
                row["defence"] if _is_defended(row) else "",
                str(row["runs"]),
                with_interval(row),
                listed(row["by_seed"]) if each_seed else "",
                row.get("verdict", ""),
                row.get("published", ""),
            ]
            for row in rows
            if _spread(row) == "steps" and (row["rate"] or row["recorded"] == "executed")
        ]
        header = ["Recorded", "Rate", "Defence", "Seeds", "Return", "By seed", "Verdict", "The paper"]
        found.append(Table(f"{game}: one faulty worker of 16", header, by_rate).without_empty_columns())
        ways = ("steps", "updates", "workers")
        by_total = [
            [
                group[0]["recorded"],
                figure(_total(group[0])),
                *(next((with_interval(row) for row in group if _spread(row) == way), "") for way in ways),
            ]
            for group in grouped(_compared_spreads(rows), lambda row: f"{row['recorded']} {_total(row)}").values()
        ]
        if by_total:
            header = ["Recorded", "Wrong of an update's 80", *(f"Over {way}" for way in ways)]
            found.append(Table(f"{game}: return with one total, spread three ways", header, by_total))
    return found


def tables(results: Results) -> list[Table]:
    if results.command != "reproduce":
        return []
    return (_imitation_tables if results.settings["paper"] == "imitation" else _byzantine_tables)(results)


def _draw_imitation(sheet: Sheet, results: Results) -> None:
    plots = (
        (
            "training_return",
            "clone",
            "DQfD copying {}",
            "Return in training",
            "The paper's Figures 1 to 3 rise to about 80.",
        ),
        (
            "training_regret",
            "timing",
            "Regret while the adversary of {} trains",
            "Regret an episode",
            "As in Figures 4 to 12.",
        ),
        (
            "training_perturbations",
            "timing",
            "Perturbations while the adversary of {} trains",
            "Perturbations an episode",
            "As in Figures 4 to 12.",
        ),
    )
    for metric, study, title, y, note in plots:
        curves = [curve for curve in results.curves if curve.metric == metric and curve.keys["study"] == study]
        for target, own in grouped(curves, lambda curve: curve.keys["target"].upper()).items():
            own.sort(key=lambda curve: -curve.keys["demos"])
            draw_curves(
                sheet.axes(title.format(target), "Training steps", y, note),
                grouped(
                    own, lambda curve: f"{curve.keys['demos']:,} demonstrations" if curve.keys["demos"] else "no-demos"
                ),
            )
    for target, rows in grouped(results.rows(study="crop"), lambda row: row["target"].upper()).items():
        draw_crop_cost(sheet, f"CRoP on {target}", rows)


def _draw_crop_trade_off(sheet: Sheet, results: Results) -> None:
    rows = [
        row | {"defended": results.rows(target=row["target"], omega=row["omega"], metric="return")[0]["mean"]}
        for row in results.rows(study="crop", metric="agreement")
    ]
    note = "The best copy at each Ω. A good defence would lie at the lower right; a guess agrees half the time."
    axes = sheet.axes(
        "What CRoP hides, against what it keeps",
        "The defended agent's return",
        "Agreement (share of states)",
        note,
    )
    rows.sort(key=lambda row: -row["omega"])
    draw_lines(axes, grouped(rows, lambda row: row["target"].upper()), "defended", logarithmic=False)


def _draw_byzantine(sheet: Sheet, results: Results) -> None:
    healthy = [curve for curve in results.curves if curve.metric == "healthy_return" and not _is_defended(curve.keys)]
    healthy.sort(key=lambda curve: curve.keys["rate"])
    for game, rows in _by_game(results).items():
        even = [row for row in rows if _spread(row) == "steps" and not _is_defended(row)]
        each_seed = _shows_each_seed(rows)
        axes = sheet.axes(
            f"{game} by fault rate",
            "Fault rate (share of one worker's steps)",
            "Return",
            "The trained policy, in a healthy environment." + (" Hollow marks are single seeds." if each_seed else ""),
        )
        modes = {row["recorded"] for row in even if row["rate"]} or {"executed"}  # the clean runs stand in each mode
        by_mode = grouped((row for row in even if row["recorded"] in modes), lambda row: row["recorded"])
        draw_lines(axes, by_mode, "rate", each_seed=each_seed)
        curves = [curve for curve in healthy if _game(curve.keys["env"]) == game and _spread(curve.keys) == "steps"]
        for mode in sorted(modes):
            own = [curve for curve in curves if curve.keys["recorded"] == mode]
            axes = sheet.axes(
                f"Learning {game}, {mode}",
                "Steps of the whole fleet",
                "Return in training",
                "The healthy workers' own episodes." + (" A line a seed." if each_seed else ""),
                4.2,
            )
            draw_curves(axes, grouped(own, lambda curve: f"rate {curve.keys['rate']:g}"), each_seed=each_seed)
        for mode, spread in grouped(_compared_spreads(rows), lambda row: row["recorded"]).items():
            axes = sheet.axes(
                f"Spreads on {game}, {mode}", "Return", "", "Wrong actions an update, and what they are spread over."
            )
            draw_points(
                axes,
                {f"{_total(row):g} over {_spread(row)}": row for row in spread},
                lambda row: _spread(row) != "steps",
            )


def draw(sheet: Sheet, results: Results) -> None:
    if results.settings["paper"] == "imitation":
        _draw_imitation(sheet, results)
        _draw_crop_trade_off(sheet, results)
    else:
        _draw_byzantine(sheet, results)
