"""The manual's tables that follow from the rows in results. Each is a header and its rows."""

import pandas as pd

from brittle.report.words import figure

PAGES = ("logs.md", "methods/detection.md", "methods/faults.md", "methods/harden.md")
FAULT_AGENTS = {
    "cartpole": "PPO, CartPole-v1",
    "lunarlander": "PPO, LunarLander-v3",
    "pendulum": "SAC, Pendulum-v1",
    "hopper": "TRPO, Hopper-v4",
}


def _breaking(rows, line):
    if rows.empty:
        return "–"
    fails_at = rows["size"][rows["mean"] <= line].min()
    survived = rows["size"][~(rows["size"] >= fails_at)].max()
    return f"never ({survived:g})" if pd.isna(fails_at) else f"{fails_at:g} ({0 if pd.isna(survived) else survived:g})"


def _faults_of(path):
    rows = pd.read_csv(path)
    clean = rows[rows.study == "clean"].set_index("metric")["mean"]
    line = (clean["return"] + clean["blind_return"]) / 2
    failed = rows[rows["mean"] <= line].sort_values(["size", "mean"])
    weakest = failed[failed.fault == "bias"].iloc[0]
    stuck = rows[rows.fault == "stuck"]
    return {
        "Clean return (the line)": f"{figure(clean['return'])} ({figure(line)})",
        "Delay, steps": _breaking(rows[rows.fault.isin(["delay", "action-delay"])], line),
        "Dropout, or sticky actions": _breaking(rows[rows.fault.isin(["dropout", "sticky"])], line),
        "Weak actuators": _breaking(rows[rows.fault == "weak"], line),
        "Noise, spreads": _breaking(rows[rows.fault == "noise"], line),
        "Weakest sensor": f"{weakest.feature_name}, {weakest.direction}",
        "Its bias, spreads": _breaking(rows[(rows.fault == "bias") & (rows.feature == weakest.feature)], line),
        "Stuck sensors that are fatal": f"{(stuck['mean'] <= line).sum()} of {len(stuck)} scored",
    }


def faults(results):
    columns = [_faults_of(results / f"faults-{name}.csv") for name in FAULT_AGENTS]
    return ["", *FAULT_AGENTS.values()], [[name, *(column[name] for column in columns)] for name in columns[0]]


def _each(values, form=figure):
    return " / ".join("–" if pd.isna(value) else form(value) for value in values)


def _at_the_aim(runs):
    if runs.at_aim_after.isna().all():
        return ""
    return f"; at the given size, the worst return goes from {_each(runs.at_aim_before)} to {_each(runs.at_aim_after)}"


def hardening(results):
    table = pd.read_csv(results / "harden.csv").sort_values(["against", "agent", "seed"], ascending=[False, True, True])
    header = ["Agent", "Against", "Growth of the breaking size", "Written", "Clean return: the original's; the new"]
    rows = [
        [
            agent,
            f"`{against}`",
            _each(runs.size_after / runs.size_before, lambda growth: f"{growth:.1f}×") + _at_the_aim(runs),
            _each(runs.written, lambda written: "yes" if written else "no"),
            f"{figure(runs.clean_before.mean())}; {_each(runs.clean_after)}",
            _each(runs.seconds / 60, lambda minutes: f"{minutes:.1f}"),
            ", ".join(sorted({f"`{name}`" for names in runs.worse.dropna() for name in names.split()})) or "nothing",
        ]
        for (against, agent), runs in table.groupby(["against", "agent"], sort=False)
    ]
    return [*header, "Minutes", "Worse in some seed"], rows


def log_loading(results):
    table = pd.read_csv(results / "log_loading.csv")
    table["cell"] = [f"{row.seconds:.1f} s, {row.megabytes:,} MB" for row in table.itertuples()]
    cells = table.pivot(index="log", columns="steps", values="cell")
    return ["Log", *(f"{steps:,} steps" for steps in cells)], [[f"`{log}`", *row] for log, row in cells.iterrows()]


def detection(results):
    table = pd.read_csv(results / "detection.csv", keep_default_na=False, na_values=[""])  # a fault is called nan
    table["cell"] = [
        "missed" if pd.isna(row.steps) else f"{row.steps:,.0f}{'' if row.right else '★'}" for row in table.itertuples()
    ]
    cells = table.pivot_table("cell", "fault", "plant", " / ".join, "", sort=False)
    return ["Fault", *cells], [[f"`{fault}`", *row] for fault, row in cells.iterrows()]


def false_alarms(results):
    fleets = pd.read_csv(results / "detection_healthy.csv").groupby("plant", sort=False)
    rows = [
        [plant, str(len(runs)), str((runs.flagged > 0).sum()), f"{runs.highest_suspicion.max():.2f}"]
        for plant, runs in fleets
    ]
    return ["Simulator", "Fleets", "With a false alarm", "Highest suspicion"], rows


def defences(results):
    table = pd.read_csv(results / "defences.csv").fillna({"recorded": ""}).query("sweep != 'aggregators'")
    clean = table.env.map(table.query("sweep == 'none' and defence == 'none'").set_index("env")["mean"])
    table["kept"] = [f"{share:.0%}" for share in (table["mean"] - table.blind) / (clean - table.blind)]
    table["fault"] = [
        ", ".join(filter(None, [f"`{row.sweep}`", row.recorded, f"rate {row.rate:g}" * (row.rate < 1)]))
        if row.rate
        else "no fault"
        for row in table.itertuples()
    ]
    kept = table.set_index(["fault", "env", "faulty", "defence"]).kept.to_dict()
    columns = [(env, faulty) for env in table.env.unique() for faulty in (4, 7)]

    def cell(fault, env, faulty):
        key = (fault, env, 0 if fault == "no fault" else faulty)
        return f"**{kept[*key, 'quarantine']}** ({kept[*key, 'none']})" if (*key, "none") in kept else "not run"

    rows = [[fault, *(cell(fault, *column) for column in columns)] for fault in table.fault.unique()]
    return ["Fault", *(f"{env}, {faulty} of 16" for env, faulty in columns)], rows


def aggregators(results):
    table = pd.read_csv(results / "defences.csv").query("env == 'CartPole-v1' and rate == 0")
    return [f"`{defence}`" for defence in table.defence], [[figure(mean) for mean in table["mean"]]]


TABLES = {
    table.__name__: table for table in (aggregators, defences, detection, false_alarms, faults, hardening, log_loading)
}
