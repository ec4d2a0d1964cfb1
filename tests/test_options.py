import inspect
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import brittle
from brittle import InputError
from brittle.cli import main
from brittle.commands import entry
from brittle.settings import AuditSettings
from brittle.settings.audit import AuditOptions
from brittle.settings.signature import options_class

REFERENCE = runpy.run_path(str(Path(__file__).parent.parent / "scripts" / "reference.py"))
ENV = "--env --env-kwargs --wrapper --frame-stack --max-steps --env-timeout"
AGENT = "--vecnormalize --no-vecnormalize --activation --output --sampled --greedy"
RUN = "--preset --seeds --seed --episode-seed --jobs --ray --out --tensorboard"
RELEASED_FLAGS = {
    "audit": f"{ENV} {AGENT} {RUN} --only --episodes --steps --demos --demo-counts --budgets --epsilons --omegas "
    "--feature-bounds --fixed-features --tolerated-loss --fail-below --require",
    "byzantine": f"{ENV} {RUN} --workers --steps --episodes --fail-below --fault --faulty --rates --wrong-steps "
    "--update-share --recorded --opposites --stuck-action --noise --gradient-factor --fault-start --fault-stop "
    "--defences --false-alarm-rate --assumed-faulty --remote-workers --actors --worker-timeout",
    "detect": "",
    "harden": f"{ENV} {AGENT} --against --epsilons --feature-bounds --tolerated-loss --preset --steps --out",
    "reproduce": f"{RUN} --only",
    "evaluate": f"{ENV} {AGENT} --episodes --json --seed --episode-seed",
    "train": f"{ENV} --out --force --steps --seed --tensorboard",
    "record": f"{ENV} {AGENT} --steps --out --force --seed",
    "clone": f"{ENV} --out --force --method --steps --episodes --json --seed --episode-seed",
    "report": "",
    "replay": "--agent --env --env-kwargs --wrapper --env-timeout --vecnormalize",
    "compare": "--json",
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def parsed(monkeypatch):
    """The options that `brittle audit` would run with."""
    seen = []
    monkeypatch.setattr(entry, "audit", seen.append)
    monkeypatch.setattr(main, "_finish", lambda _: None)

    def parse(words):
        assert main.run(["audit", *words.split()]) == 0
        return seen.pop()

    return parse


@pytest.mark.parametrize("command", main.COMMANDS)
def test_released_flags_stay_and_every_option_is_explained(command):
    options = options_class(command).options()
    flags = {flag for option in options for flag in option.flag.split("/")}
    assert {*RELEASED_FLAGS[command.__name__].split(), "--config"} <= flags
    assert all(option.description for option in options)


@pytest.mark.parametrize("path", REFERENCE["GENERATED"], ids=lambda path: path.name)
def test_generated_files_are_current(path):
    if path.suffix == ".pyi":
        pytest.importorskip("ruff")
    assert REFERENCE["GENERATED"][path]() == path.read_text(encoding="utf-8"), "run `make pages`"


def test_the_shell_and_python_give_the_same_options(parsed):
    options = parsed(
        "a.zip --env=E --only clone,crop --fail-below -150 --wrapper m:A --wrapper m:B --sampled --no-vecnormalize "
        '--env-kwargs a=True --env-kwargs {"b":[1,2]} --require clean_return>=-1e3 --epsilons=0.1,2 --preset quick'
    )
    assert options == AuditOptions.of(
        agent="a.zip",
        env="E",
        only=["clone", "crop"],
        fail_below=-150,
        wrappers=["m:A", "m:B"],
        sampled=True,
        no_vecnormalize=True,
        env_kwargs={"a": True, "b": [1, 2]},
        require="clean_return>=-1e3",
        epsilons=(0.1, 2),
        preset="quick",
        seeds=None,
    )
    assert (options.seeds, options.rules[0].number) == (1, -1000)


def test_only_what_decides_the_figures_is_stored():
    stored = AuditOptions.of(jobs=2, out="run", require="clean_return>=1").part(AuditSettings).model_dump()
    expected = (
        "seed episode_seed preset only seeds episodes steps demo_counts budgets epsilons omegas feature_bounds "
        "fixed_features tolerated_loss fail_below sampled spreads feature_names vary"
    )
    assert stored.keys() == set(expected.split())


def test_the_command_line_wins_over_the_file(parsed):
    Path("a.toml").write_text(
        'preset = "quick"\nseed = 3\nsampled = true\nfail-below = -1\ndemo_counts = [5]\nwrapper = "m:A"\n'
        'require = ["clean_return>=1"]\n[env-kwargs]\nsize = 2'
    )
    options = parsed("--config a.toml")
    assert (options.seed, options.sampled, options.fail_below, options.demo_counts) == (3, True, -1, (5,))
    assert (options.episodes, options.wrappers, options.env_kwargs) == (30, ("m:A",), {"size": 2})
    assert options.require == ("clean_return>=1",)
    options = parsed("--config a.toml --seed 0 --greedy --require forced_actions>=2")
    assert (options.seed, options.sampled, options.require) == (0, False, ("forced_actions>=2",))


@pytest.mark.parametrize(
    ("name", "value", "moves"),
    [
        ("agent", "ppo", True),
        ("agent", "mine.py:act", True),
        ("agent", "package.module:act", False),
        ("env", "ALE/Pong-v5", False),
        ("env", "plant.py:make", True),
        ("demos", "log.csv", True),
        ("demos", "cartpole/expert-v0", False),
        ("out", "run", True),
        ("output", "scores", False),
    ],
)
def test_paths_start_at_the_file(name, value, moves):
    Path("sub").mkdir()
    Path("sub/a.toml").write_text(f"{name} = {value!r}")
    assert str(getattr(AuditOptions.of(config="sub/a.toml"), name)) == (f"sub/{value}" if moves else value)


@pytest.mark.parametrize(
    ("words", "config", "message"),
    [
        ("audit --episdes 1", "", "--episodes"),
        ("audit --seeds many", "", "--seeds cannot be 'many'"),
        ("audit --jobs 0", "", "--jobs cannot be"),
        ("audit --env-kwargs oops", "", "key=value"),
        ("train ppo --env E", "", "--out is missing"),
        ("evaluate", "", "AGENT is missing"),
        ("audit --config absent.toml", "", "Cannot read --config absent.toml"),
        ("audit --config a.toml", "seeds =", "as TOML"),
        ("audit --config a.toml", "episdes = 1", "a.toml: There is no option 'episdes'. Did you mean 'episodes'?"),
        ("audit --config a.toml", "seeds = 0", "a.toml: --seeds cannot be 0"),
        ("audit --config a.toml", "preset = [1]", "--preset cannot be"),
        ("audit --config a.toml", "require = ['speed>=1']", "forced_actions"),
        ("audit --config a.toml", "fail-below = 1\nfail_below = 2", "twice"),
    ],
)
def test_bad_options_exit_2_with_one_line(words, config, message, capsys):
    Path("a.toml").write_text(config)
    assert main.run(words.split()) == 2
    complaint = capsys.readouterr().err
    assert message in complaint and complaint.count("\n") == 1


def test_python_twins_know_their_options():
    assert list(inspect.signature(brittle.replay).parameters)[:3] == ["folder", "agent", "env"]
    assert "fail_below: The return that counts" in brittle.audit.__doc__
    assert "audit" in dir(brittle)
    with pytest.raises(InputError, match="Did you mean 'wrappers'"):
        brittle.evaluate("agent", wrapper=None)
    with pytest.raises(InputError, match="no option 'steps'"):
        brittle.evaluate("agent", steps=5)


def test_python_reads_a_config():
    Path("a.toml").write_text('env = "CartPole-v1"\nepisodes = 2\nmax-steps = 3\njson = true')
    assert brittle.evaluate(lambda _: 0, config="a.toml", episodes=None).returns == [3, 3]


@pytest.mark.parametrize("own", ["", "own"])
def test_python_gets_the_cache_after_jax_has_started_and_keeps_the_users_settings(own, tmp_path):
    program = f"""
import json, os, jax, brittle
from brittle.runs.runtime import configure_jax, jax_environment
if {own!r}:
    jax.config.update("jax_compilation_cache_dir", {own!r})
jax.jit(lambda x: x + 1)(1)
configure_jax()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.jit(lambda x: x * 2)(1)
print(json.dumps([jax_environment()["JAX_COMPILATION_CACHE_DIR"], dict(os.environ)]))
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("JAX", "XLA", "PJRT"))}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment)
    workers_cache, variables = json.loads(output)
    assert Path(workers_cache).name == (own or "compiled") and list(Path(workers_cache).iterdir())
    assert variables["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert not variables.keys() & {"PJRT_NPROC", "XLA_FLAGS"}
