"""`make bench`: training beside Stable-Baselines3, and audits and the short commands beside an earlier release."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import audits
import commands
import training
from public import add_zoo_option
from timer import Attempts, Failed, Table
from versions import CURRENT, RELEASE, release
from work import WORK

PARTS = {
    "training": [*WORK, "scaling", "gpu"],
    "audits": [*audits.AUDITS],
    "faults": [*audits.FAULT_SHARES],
    "commands": [*commands.COMMANDS],
}


def parse(arguments=None):
    listing = "; ".join(f"{part} ({', '.join(names)})" for part, names in PARTS.items())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PART", help=f"{listing}. By default, all of them.")
    parser.add_argument(
        "--audit",
        action="append",
        default=[],
        metavar="ARGUMENTS",
        help="an audit of your own, such as 'agent.zip --env Acrobot-v1 --preset quick'; may be repeated",
    )
    add_zoo_option(parser)
    parser.add_argument("--save", action="store_true", help="put the rows in results, for the manual")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the run folders in a new folder under this one")
    parser.add_argument("--folder", type=Path, metavar="DIR", help="an audit, as the large input of replay and report")
    parser.add_argument("--alone", action="store_true", help=f"leave out {RELEASE}")
    options = parser.parse_intermixed_args(arguments)
    parts = options.names or ([] if options.audit else PARTS)
    options.names = list(dict.fromkeys(name for part in parts for name in PARTS.get(part, [part])))
    if unknown := set(options.names).difference(*PARTS.values()):
        parser.error(f"there is no part {', '.join(sorted(unknown))}. Choose from {listing}.")
    if options.folder and not (options.folder / "results.json").is_file():
        parser.error(f"{options.folder} has no results.json. Give --folder a finished audit.")
    return options


def _kept(parent):
    """Always a new folder, since an audit would resume in an old one."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M-"), dir=parent.resolve()))
    print(f"The run folders are kept in {folder}.", flush=True)
    return folder


def run(options, scratch, attempt):
    learners = [name for name in options.names if name in WORK]
    short = [name for name in options.names if name in commands.COMMANDS]
    chosen = {name: audits.AUDITS[name] for name in options.names if name in audits.AUDITS}
    chosen |= {f"own-{number}": audits.Audit(f"`{line}`", line) for number, line in enumerate(options.audit, 1)}
    versions = [CURRENT.prepare()]
    if (chosen or short) and not options.alone:
        versions.append(release(scratch))
    folder = _kept(options.keep) if options.keep else scratch
    if learners:
        training.compare(learners, attempt)
    if "scaling" in options.names:
        attempt(training.scaling, scratch / "compiled")
    if "gpu" in options.names:
        attempt(training.gpu)
    if chosen:
        audits.compare(chosen, versions, options.zoo.resolve(), folder, attempt)
    if shares := [name for name in options.names if name in audits.FAULT_SHARES]:
        audits.fault_shares(shares, versions[0], options.zoo.resolve(), folder, attempt)
    if short:
        finished = folder / "cartpole-quick" / versions[-1].name
        large_audit = options.folder or (finished if (finished / "results.json").is_file() else None)
        commands.compare(short, versions, folder / "inputs", large_audit, attempt)


def main():
    options = parse()
    Table.saved = options.save
    attempt = Attempts()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            run(options, Path(scratch), attempt)
        except Failed as failure:
            sys.exit(str(failure))
    if attempt.failures:
        sys.exit(f"Measurements that failed: {attempt.failures}. The reasons are above.")


if __name__ == "__main__":
    main()
