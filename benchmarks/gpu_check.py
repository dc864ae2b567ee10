"""Builds, tests and times the CUDA back end, and ends with a table. No failure stops the rest."""

import argparse
import contextlib
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import generated_data

ROOT = Path(__file__).resolve().parent.parent
SUITES = ["cuda", "backends", "ops", "nn", "core", "models"]
TRAINING = ["char-small", "char-large", "char-gru", "reverse", "luong", "vis-lstm", "custom-cell"]
# Of the time that is left when a step starts, so that one which hangs cannot starve the later ones.
SHARES = {"tests": 4, "time": 4, "cudnn": 1, "sanitizer": 2}
Command = list[str | Path]
PEER: Command = [sys.executable, ROOT / "benchmarks/peers/peer.py"]


@dataclass
class Outcome:
    name: str
    passed: bool
    summary: str
    output: str = ""


def stop(process: subprocess.Popen[str]) -> str:
    """Returns its output. It is asked first, so that a suite can name the test that it was in."""
    for request in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, request)
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=3)[0]
    return ""


@dataclass
class Check:
    build: Path
    logs: Path
    deadline: float
    rows: list[Outcome] = field(default_factory=list)

    def program(self, name: str) -> Path:
        return self.build / "bin" / name

    def run(self, name: str, command: Command, seconds: float) -> Outcome:
        """The summary is the last line of the output, all of which goes to the log."""
        seconds = min(seconds, self.deadline - time.monotonic())
        if seconds < 1:
            return Outcome(name, False, "not run: out of time")
        try:
            process = subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,
                env=os.environ | {"FERRY_TEST_DEVICE": "cuda", "FERRY_TEST_DATA": f"{ROOT}/tests"},
            )
        except OSError as error:
            return Outcome(name, False, f"not run: {error}")
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            output = stop(process) + f"\nstopped after {seconds:.0f} s"
        except KeyboardInterrupt:
            stop(process)
            raise
        with (self.logs / f"{name.split()[0]}.log").open("a") as log:
            log.write(f"==== {name}: exit status {process.returncode}\n{output}\n")
        last_line = output.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        return Outcome(name, process.returncode == 0, last_line, output)

    def report(self, outcome: Outcome) -> None:
        self.rows.append(outcome)
        print(row_text(outcome), file=sys.stderr, flush=True)


def row_text(row: Outcome) -> str:
    return f"{row.name:<32}{'ok' if row.passed else 'FAILED':<8}{row.summary[:160]}"


def unpack(check: Check, archive: Path) -> None:
    check.report(check.run("build unpack", ["tar", "-xf", archive, "-C", check.build], 60))
    # The programs' run paths are those of the machine that built them.
    wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib")
    folders = [check.build.resolve() / "lib", os.environ.get("LD_LIBRARY_PATH"), *wheels]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(str(folder) for folder in folders if folder)


def build(check: Check, archive: Path | None) -> None:
    # The driver's list tells the one architecture that is worth compiling for.
    query: Command = [
        "nvidia-smi",
        "--query-gpu=name,driver_version,compute_cap",
        "--format=csv,noheader",
        "--id=0",
    ]
    gpu = check.run("build the GPU", query, 20)
    check.report(gpu)
    if archive:
        return unpack(check, archive)
    options = ["-DFERRY_CUDA=ON", "-DFERRY_NATIVE=ON"]
    if gpu.passed:
        options.append(
            "-DCMAKE_CUDA_ARCHITECTURES=" + gpu.summary.rpartition(" ")[2].replace(".", "")
        )
    check.report(
        check.run(
            "build configure", ["cmake", "-S", ROOT, "-B", check.build, "-GNinja", *options], 60
        )
    )
    compile_all: Command = ["ninja", "-C", check.build, "-k0", "gpu-check-programs"]
    check.report(check.run("build compile", compile_all, 600))


def run_together(check: Check, commands: dict[str, Command], seconds: float) -> None:
    def run(name: str) -> Outcome:
        outcome = check.run(name, commands[name], seconds)
        counts = re.findall(r"(?:test cases|\w+ SUMMARY):.*|stopped after.*", outcome.output)
        outcome.summary = " ".join("; ".join(counts).split()) or outcome.summary
        return outcome

    with ThreadPoolExecutor(len(commands)) as pool:
        for outcome in pool.map(run, commands):
            check.report(outcome)


def suites(check: Check, label: str, prefix: Command) -> dict[str, Command]:
    return {
        f"{label} {suite}": [*prefix, check.program(f"test-{suite}"), "--test-suite-exclude=alone"]
        for suite in SUITES
    }


def run_tests(check: Check) -> None:
    devices: Command = [check.program("ferry"), "devices", "--check"]
    run_together(check, {"tests devices --check": devices, **suites(check, "tests", [])}, 180)
    alone: Command = [check.program("test-cuda"), "--test-suite=alone"]
    run_together(check, {"tests out of memory": alone}, 30)


def run_sanitizer(check: Check) -> None:
    # The suites provoke API errors on purpose.
    sanitizer: Command = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
    commands = suites(check, "sanitizer", sanitizer)
    for command in commands.values():
        # Finite differences launch the same kernels again, hundreds of thousands of times.
        command.append("--test-case-exclude=gradients of*")
    # Of ferry's kernels, only the teams' have barriers and shared memory.
    teams: Command = [
        "--kernel-name",
        "kns=each_team",
        check.program("ferry"),
        "devices",
        "--check",
    ]
    for tool in ("racecheck", "synccheck"):
        commands[f"sanitizer {tool}"] = [*sanitizer, "--tool", tool, *teams]
    run_together(check, commands, 600)


def rate(outcome: Outcome, key: str) -> float | None:
    found = re.findall(rf'^{{.*"{key}".*}}$', outcome.output, re.MULTILINE)
    return json.loads(found[-1])[key] if outcome.passed and found else None


def compare(check: Check, name: str, ours: Command, theirs: Command, unit: str) -> float | None:
    """Times ferry and then PyTorch, and returns the ratio."""
    sides: dict[str, Command] = {
        "ferry": [check.program("ferry-bench"), name, *ours],
        "PyTorch": [*PEER, *theirs],
    }
    rates, parts = [], []
    for side, command in sides.items():
        outcome = check.run(f"time {name} {side}", command, 40)
        rates.append(value := rate(outcome, f"{unit}_per_second"))
        parts.append(f"{side} {value:,.0f}" if value else f"{side}: {outcome.summary}")
    ratio = rates[0] / rates[1] if rates[0] and rates[1] else None
    summary = ", ".join(parts) + (f" {unit}/s: {ratio:.2f}x" if ratio else "")
    check.report(Outcome(f"time {name}", ratio is not None, summary))
    return ratio


def time_workloads(check: Check, args: argparse.Namespace) -> None:
    text, source, target = args.text, args.source, args.target
    if not text:
        generated_data.write_text(text := check.build / "generated.txt")
    if not source:
        source, target = check.build / "generated.source", check.build / "generated.target"
        generated_data.write_pairs(source, target)
    common: Command = ["--device", "cuda", "--seconds", "2", *(["--tf32"] if args.tf32 else [])]
    data: Command = [*common, "--text", text, "--source", source, "--target", target]
    ratios = {
        name: compare(check, name, data, ["time", name, *data], "tokens")
        for name in [*TRAINING, "sample"]
    }
    training = [ratio for name in TRAINING if (ratio := ratios[name])]
    if len(training) == len(TRAINING):
        mean = statistics.geometric_mean(training)
        check.report(Outcome("time training, geometric mean", True, f"{mean:.2f}x"))
    if args.model:
        test: Command = [*common, "--source", args.test_source]
        theirs: Command = ["translate", args.model, "--batch", "128", *test]
        compare(check, "translate", [*test, "--model", args.model], theirs, "sentences")


def probe_cudnn(check: Check) -> None:
    timings = [
        ["timing", algorithm, precision]
        for algorithm in ("standard", "small", "persistent")
        for precision in ("f32", "tf32", "f16")
    ]
    repeats = [["repeat", "standard"], ["repeat", "small"]]
    for words in [["offsets"], ["padding"], ["empty-row"], *repeats, *timings, ["capture"]]:
        check.report(
            check.run("cudnn " + " ".join(words), [check.program("ferry-cudnn-probe"), *words], 15)
        )


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/gpu-check",
        description=__doc__,
        epilog="Paths are from the source's root. `--pack FILE`, alone, only builds an archive.",
        allow_abbrev=False,
    )
    parser.add_argument("--build", type=Path, default=ROOT / "build-gpu", help="the build folder")
    parser.add_argument(
        "--logs", type=Path, help="the folder for the full output (default: BUILD/logs)"
    )
    parser.add_argument("--packed", type=Path, help="an archive from --pack, in place of a build")
    parser.add_argument("--seconds", type=float, default=560, help="the time for everything")
    parser.add_argument("--tf32", action="store_true", help="time both sides with TF32")
    steps = list(SHARES)
    parser.add_argument(
        "--only", nargs="+", choices=steps, default=steps, help="what follows the build"
    )
    for name in ("--text", "--source", "--target"):
        parser.add_argument(name, type=Path, help="training data (default: generated)")
    for name in ("--model", "--test-source"):
        parser.add_argument(name, type=Path, help="to time translation as well")
    args = parser.parse_args()
    if bool(args.source) != bool(args.target) or bool(args.model) != bool(args.test_source):
        parser.error("--source goes with --target, and --model with --test-source")

    end = time.monotonic() + args.seconds
    check = Check(args.build, args.logs or args.build / "logs", end)
    for folder in (check.build, check.logs):
        folder.mkdir(parents=True, exist_ok=True)
    build(check, args.packed)
    work: dict[str, Callable[[Check], None]] = {
        "tests": run_tests,
        "time": lambda check: time_workloads(check, args),
        "cudnn": probe_cudnn,
        "sanitizer": run_sanitizer,
    }
    chosen = [step for step in steps if step in args.only]
    for i, step in enumerate(chosen):
        now = time.monotonic()
        check.deadline = now + (end - now) * SHARES[step] / sum(SHARES[s] for s in chosen[i:])
        work[step](check)

    print("\n" + "\n".join(map(row_text, check.rows)) + f"\nThe full output is in {check.logs}.")
    return 0 if all(row.passed for row in check.rows) else 1


if __name__ == "__main__":
    sys.exit(main())
