"""Fuzzes towtank's parsers with atheris, one after another: python fuzz/run.py [--seconds N] [TARGET ...]"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

SEEDS = Path(__file__).absolute().parent / "seeds"


def main():
    names = sorted(folder.name for folder in SEEDS.iterdir() if folder.is_dir())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(names)}; all by default")
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    parser.add_argument("--out", type=Path, default=Path(".towtank/fuzz"), help="for the corpus and the findings")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.targets) - set(names):
        parser.error(f"unknown target {min(unknown)}. Choose from: {', '.join(names)}.")
    out = options.out.absolute()
    if options.child:
        return fuzz(options.targets[0], options.seconds, out)
    failed = [name for name in options.targets or names if not is_clean(name, options.seconds, out)]
    return 1 if failed else 0


def is_clean(name, seconds, out):
    """In a process of its own, which libFuzzer ends when its time is up."""
    for folder in ("corpus", "findings"):
        (out / name / folder).mkdir(parents=True, exist_ok=True)
    command = [sys.executable, Path(__file__).absolute(), name, "--child", f"--seconds={seconds}", f"--out={out}"]
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
    said = done.stderr.splitlines()
    print(f"{name}:", "\n".join(said[-30:] if done.returncode else said[-1:]), done.stdout, sep="\n", flush=True)
    return not done.returncode and not done.stdout


def fuzz(name, seconds, out):
    try:
        import atheris
    except ImportError:
        sys.exit("atheris is missing. Install it with: pip install -r fuzz/requirements.txt")
    from mutation import with_changed_value

    with atheris.instrument_imports(include=["towtank"]):
        from targets import TARGETS

    warnings.simplefilter("ignore")
    findings, seen = out / name / "findings", set()

    def attempt(data):
        """Goes on after a finding, and keeps one input for each line that raised."""
        try:
            TARGETS[name](data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = next((frame for frame in reversed(frames) if f"towtank{os.sep}" in frame.filename), frames[-1])
            if (place := f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}") not in seen:
                seen.add(place)
                (findings / place).write_bytes(data)
                print(f"{findings / place}: {ascii(error)[:200]}", flush=True)

    def mutate(data, most, seed):
        chance = random.Random(seed)
        changed = with_changed_value(data, chance) if chance.random() < 0.7 else None
        return changed if changed and len(changed) <= most else atheris.Mutate(data, most)

    flags = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=16384", f"-artifact_prefix={findings}{os.sep}"]
    atheris.Setup([name, str(out / name / "corpus"), str(SEEDS / name), *flags], attempt, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main())
