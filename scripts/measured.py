"""The manual's tables that follow from the rows in results. Each is a header and its rows."""

import pandas as pd

from brittle.report.words import figure, with_interval

PAGES = (
    "example.md",
    "logs.md",
    "measurements.md",
    "speed.md",
    "methods/detection.md",
    "methods/faults.md",
    "methods/harden.md",
)
FAULT_AGENTS = {
    "cartpole-ppo": "PPO, CartPole-v1",
    "lunarlander-faults": "PPO, LunarLander-v3",
    "pendulum-faults": "SAC, Pendulum-v1",
    "hopper-faults": "TRPO, Hopper-v4",
}
# The published ε, and the returns under PA-AD (Sun et al. 2022) and SA-RL (Zhang et al. 2021).
ROBOTS = {"Hopper": (0.075, 160, 636), "Walker2d": (0.05, 804, 1086), "HalfCheetah": (0.15, -356, -660)}


def _audit(results, name):
    return pd.read_csv(results / "audits" / f"{name}.csv")


def _side_by_side(columns):
    names = next(iter(columns.values()))
    return ["", *columns], [[name, *(column[name] for column in columns.values())] for name in names]


def _cartpole_of(rows):
    def means(query):
        return _each(rows.query(query).sort_values("demos")["mean"])

    def uncapped(method, metric):
        return means(f"study == 'timing' and method == '{method}' and metric == '{metric}' and budget.isna()")

    def cost_and_harm(method):
        return f"{uncapped(method, 'perturbations')} ({uncapped(method, 'regret')})"

    def transfers(query):
        return means(f"metric == 'transfers' and {query}")

    dqfd = "method == 'dqfd' and demos == 5000"
    headlines = rows.query("study == 'headline'").set_index("metric")
    error = headlines.loc["halving_epsilon"]
    return {
        "Clean return": means("study == 'clean' and metric == 'return'"),
        **{
            f"`{name}`": figure(headlines["mean"][name])
            for name in ("halving_delay", "forced_actions", "steps_to_copy")
        },
        "`halving_epsilon`, in feature spreads (the attack)": f"{figure(error['mean'])} (`{error.method}`)",
        "DQfD from 5,000 steps: return": means(f"study == 'clone' and metric == 'return' and {dqfd}"),
        "Its agreement": means(f"study == 'clone' and metric == 'agreement' and {dqfd}"),
        "Its transfers an episode at ε = 0.01": transfers(dqfd),
        "Those of noise": transfers("method == 'noise'"),
        "`algorithm2` regret at 1,000, 2,500 and 5,000 steps": uncapped("algorithm2", "regret"),
        "`learned`: perturbations (regret)": cost_and_harm("learned"),
        "`search`: perturbations (regret)": cost_and_harm("search"),
    }


def cartpole(results):
    return _side_by_side(
        {name.upper(): _cartpole_of(_audit(results, f"cartpole-{name}")) for name in ("dqn", "a2c", "ppo")}
    )


def _robot_of(rows, epsilon, pa_ad, sa_rl):
    attacks = rows.query("study == 'perturb' and epsilon == 1 and method != 'worst'")
    worst = attacks.sort_values("mean").iloc[0]
    return {
        "ε": f"{epsilon:g}",
        "Clean return": figure(rows.query("study == 'clean' and metric == 'return'")["mean"].item()),
        "`worst`, with its 95% interval": with_interval(worst),
        "Its attack": f"`{worst.method}`",
        "Published for PA-AD (Sun et al. 2022)": figure(pa_ad),
        "Published for SA-RL (Zhang et al. 2021)": figure(sa_rl),
    }


def mujoco(results):
    tables = {name: _audit(results, f"atla-{name.lower().removesuffix('2d')}") for name in ROBOTS}
    return _side_by_side({name: _robot_of(tables[name], *published) for name, published in ROBOTS.items()})


def more_actions(results):
    methods = {
        "`search`": "method == 'search'",
        "`random`": "method == 'random'",
        "`q-gap` on a copy": "method == 'q-gap' and demos.notna()",
        "`untrained`": "method == 'untrained'",
    }
    rows = []
    for env, budgets in (("LunarLander", (9, 82)), ("Acrobot", (1, 5, 22, 100))):
        regrets = _audit(results, f"{env.lower()}-timing").query("metric == 'regret'")
        for budget in budgets:
            cells = (regrets[regrets.budget == budget].query(query).iloc[0] for query in methods.values())
            rows.append([env, str(budget), *map(with_interval, cells)])
    return ["", "Budget", *methods], rows


def _as_stored(name):
    def table(results):
        cells = pd.read_csv(results / f"{name}.csv", dtype=str)
        return list(cells), cells.to_numpy().tolist()

    return table


def _breaking(rows, line):
    if rows.empty:
        return "–"
    fails_at = rows["size"][rows["mean"] <= line].min()
    survived = rows["size"][~(rows["size"] >= fails_at)].max()
    return f"never ({survived:g})" if pd.isna(fails_at) else f"{fails_at:g} ({0 if pd.isna(survived) else survived:g})"


def _faults_of(rows):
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
    return _side_by_side({title: _faults_of(_audit(results, name)) for name, title in FAULT_AGENTS.items()})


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
            f"{runs.seconds.iloc[0] / 60:.1f}",
            ", ".join(sorted({f"`{name}`" for names in runs.worse.dropna() for name in names.split()})) or "nothing",
        ]
        for (against, agent), runs in table.groupby(["against", "agent"], sort=False)
    ]
    return [*header, "Minutes, first seed", "Worse in some seed"], rows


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


_DERIVED = (
    aggregators,
    cartpole,
    defences,
    detection,
    false_alarms,
    faults,
    hardening,
    log_loading,
    more_actions,
    mujoco,
)
_STORED = (f"speed_{name}" for name in ("audits", "faults", "commands", "training", "scaling"))
TABLES = {table.__name__: table for table in _DERIVED} | {name: _as_stored(name) for name in _STORED}
