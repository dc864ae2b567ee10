"""Running ferry's programs and the peers, for compare.py and sweep.py."""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
# PyTorch is up to a quarter faster when glibc keeps freed memory, and a peer should be at its best.
PEER_ENVIRONMENT = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=4000000000:"
    "glibc.malloc.trim_threshold=4000000000",
    "PYTHONDONTWRITEBYTECODE": "1",
}
Command = Sequence[str | int | float | Path]


@dataclass
class Finished:
    output: str
    messages: str
    seconds: float
    peak_mib: float


def run(command: Command, peer: bool = False) -> Finished:
    words = list(map(str, command))
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        environment = os.environ | (PEER_ENVIRONMENT if peer else {})
        process = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=environment
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        stdout.seek(0)
        stderr.seek(0)
        finished = Finished(stdout.read(), stderr.read(), seconds, usage.ru_maxrss / 1024)
    if process.returncode != 0:
        sys.exit(f"{shlex.join(words)} failed:\n{finished.messages}")
    return finished


@contextmanager
def conversation(peer: Command) -> Iterator[Callable[[str], str]]:
    """Has a peer answer line by line. It is stopped in between, since its idle threads spin."""
    words = list(map(str, peer))
    pipe, environment = subprocess.PIPE, os.environ | PEER_ENVIRONMENT
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True, env=environment) as process:

        def ask(line: str) -> str:
            assert process.stdin and process.stdout
            process.send_signal(signal.SIGCONT)
            print(line, file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                sys.exit(f"{shlex.join(words)} failed on {line}")
            process.send_signal(signal.SIGSTOP)
            return answer

        try:
            yield ask
        finally:
            process.kill()


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bin", type=Path, default=HERE.parent / "build/bin", help="ferry's programs"
    )
    parser.add_argument(
        "--torch", default=sys.executable, help="a Python with torch and safetensors"
    )


def run_cases(programs: Path, pattern: str, threads: int, seconds: float) -> dict[str, dict]:
    """Google Benchmark's results by name."""
    flags = [
        f"--benchmark_filter={pattern}",
        f"--benchmark_min_time={seconds}",
        "--benchmark_format=json",
    ]
    output = run([programs / "ferry-cases", "--threads", threads, *flags]).output
    return {
        case["name"].removesuffix("/real_time"): case for case in json.loads(output)["benchmarks"]
    }
