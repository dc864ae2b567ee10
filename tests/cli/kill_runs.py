#!/usr/bin/env python3
"""Kills training runs at random moments, and checks that each resumes to an unbroken run's bits."""

import argparse
import collections
import json
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path

STEPS = 60
SAVE_EVERY = 4
TINY = (
    f"--embed 8 --hidden 8 --batch 4 --dropout 0.2 --average 0.9 --warmup 5 --epochs 6 "
    f"--steps {STEPS} --save-every {SAVE_EVERY} --device cpu"
)
COMMANDS = [
    f"char-rnn --preset awd --text text.txt --seq-len 12 {TINY}",
    f"seq2seq --preset reference --pairs pairs.tsv --teacher-forcing 0.8 {TINY}",
    f"char-rnn --preset reference --text text.txt --seq-len 6 --accumulate 2 {TINY}",
    f"seq2seq --preset lium --pairs pairs.tsv --subwords 30 --valid-beam 2 {TINY}",
]
MODELS = ["model.safetensors", "checkpoint.safetensors"]


def write_data(folder):
    generator = random.Random(1)
    words = "ein hund läuft über die grüne wiese".split()
    lines = [generator.choices(words, k=generator.randint(1, 4)) for _ in range(42)]
    rows = [f"{' '.join(line)}\t{' '.join(reversed(line))}\n" for line in lines]
    (folder / "pairs.tsv").write_text("".join(rows), encoding="utf-8")
    (folder / "text.txt").write_text("".join(rows[:18]), encoding="utf-8")


def run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}: {done.stderr}"


def reports(out):
    path = out / "metrics.jsonl"
    return path.read_text().splitlines() if path.exists() else []


def result(out):
    files = {path.name: path.read_bytes() for path in out.iterdir()}
    files["metrics.jsonl"] = [json.loads(line) | {"seconds": 0} for line in reports(out)]
    return files


def was_killed(command, out, count, delay):
    """Waits for `count` reports, or if that is -1 not even for the folder, and `delay` seconds."""
    with subprocess.Popen(command, cwd=out.parent, stderr=subprocess.DEVNULL) as process:
        while (
            process.poll() is None
            and count >= 0
            and (not out.exists() or len(reports(out)) < count)
        ):
            time.sleep(0.001)
        time.sleep(delay)
        process.kill()
    assert process.returncode in (0, -signal.SIGKILL), f"{command} failed"
    return process.returncode != 0


def moment_of(out):
    for draft in out.glob("*.partial"):
        return f"while writing {draft.name.split('.')[0]}"
    return "between saves" if (out / MODELS[0]).exists() else "before the first model"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ferry", type=lambda path: Path(path).resolve())
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    ferry = arguments.ferry
    generator = random.Random()
    moments = collections.Counter()
    twice = 0

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_data(folder)
        commands = [[ferry, "train", *command.split(), "--out"] for command in COMMANDS]
        for kind, command in enumerate(commands):
            run([*command, f"whole-{kind}"], folder)

        tries = 0
        while moments.total() < arguments.runs:
            kind = moments.total() % len(commands)
            whole = folder / f"whole-{kind}"
            period = json.loads(reports(whole)[-1])["seconds"] * SAVE_EVERY / STEPS
            tries += 1
            out = folder / f"killed-{tries}"
            command = [*commands[kind], out]
            count = generator.randrange(-1, STEPS // SAVE_EVERY)
            if not was_killed(command, out, count, generator.uniform(0, 1.5 * period)):
                continue
            moments[moment_of(out)] += 1
            command.append("--resume")
            # Starting again tidies the folder, and that must be safe to kill as well.
            if generator.random() < 0.5:
                twice += was_killed(command, out, -1, generator.uniform(0, 3 * period))
            for file in MODELS:
                if (out / file).exists():
                    run([ferry, "info", out / file], folder)

            run(command, folder)
            assert result(out) == result(whole), f"{COMMANDS[kind]} resumed to other files"

    print(f"{moments.total()} killed runs resumed to the same bits: {dict(moments)}")
    print(f"{twice} of them were killed again as they resumed")


if __name__ == "__main__":
    main()
