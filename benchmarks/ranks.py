"""Times char-large on 1 and 2 ranks of one thread, and estimates what more machines would give."""

import argparse
import json
import math
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import generated_data
from programs import HERE, Command, add_common_arguments, run

BATCH = LENGTH = 50
CHAR_LARGE = "train char-rnn --preset reference --hidden 512 --device cpu --threads 1"
MPIRUN = "mpirun -n 2 --mca oob_tcp_if_include lo --mca pml ob1 --mca btl"
LAUNCHERS = {
    "alone": "",
    "shared memory": f"{MPIRUN} self,vader",
    "TCP": f"{MPIRUN} self,tcp --mca btl_tcp_if_include lo",
}
# Assumed: bytes a second each way, seconds for a round, and seconds of a core for each message.
NETWORKS = {"10 Gbit/s": (1.25e9, 50e-6, 5e-6), "100 Gbit/s": (12.5e9, 5e-6, 1e-6)}
ROUNDS = 16  # three for each of 4 buckets, and two each for the loss and for whether to stop


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


class Timer:
    """Each time is in seconds a step."""

    def __init__(self, args: argparse.Namespace, folder: Path):
        self.args, self.folder = args, folder
        if not args.text:
            args.text = folder / "text"
            generated_data.write_text(args.text)
        # Validation is not timed, so it may as well be short.
        (folder / "valid").write_text(args.text.read_text("utf-8")[:100], "utf-8")

    def ferry(self, launcher: str, batch: int = BATCH, steps: int = 0) -> float:
        steps = steps or self.args.steps * (BATCH + 6) // (batch + 6)  # for about equal times
        out = Path(tempfile.mkdtemp(dir=self.folder))
        data: Command = ["--text", self.args.text, "--valid", self.folder / "valid", "--out", out]
        sizes: Command = ["--batch", batch, "--steps", steps, "--save-every", steps]
        program: Command = [*LAUNCHERS[launcher].split(), self.args.bin / "ferry"]
        run([*program, *CHAR_LARGE.split(), *data, *sizes])
        return json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])["seconds"] / steps

    def torch(self, ranks: int) -> float:
        peer: Command = [self.args.torch, HERE / "peers/ddp_peer.py", "--text", self.args.text]
        finished = run([*peer, "--ranks", ranks, "--steps", self.args.steps], peer=True)
        return BATCH * LENGTH / json.loads(finished.output)["tokens_per_second"]

    def bytes_sent(self) -> float:
        """By each of 2 ranks in a step. A longer run less a shorter one leaves out the start."""
        sent = []
        for steps in (2, 12):
            before = loopback_bytes()
            self.ferry("TCP", 2, steps)
            sent.append(loopback_bytes() - before)
        return (sent[1] - sent[0]) / 10 / 2

    def rounds(self, *timings: Callable[[], float]) -> list[tuple[float, ...]]:
        """For each timing, all its times. They take turns, since a machine's speed drifts."""
        times = [[timing() for timing in timings] for _ in range(self.args.repeats)]
        return list(zip(*times, strict=True))


def compare(timer: Timer, with_torch: bool) -> None:
    pairs = {"ferry": (partial(timer.ferry, "alone"), partial(timer.ferry, "shared memory"))}
    if with_torch:
        pairs["PyTorch DDP"] = (partial(timer.torch, 1), partial(timer.torch, 2))
    times = timer.rounds(*(timing for pair in pairs.values() for timing in pair))
    print("| Tokens a second | 1 rank | 2 ranks | Ratio | Its range over the rounds |")
    print("|---|---:|---:|---:|---:|")
    for name, one, two in zip(pairs, times[::2], times[1::2], strict=True):
        rates = [BATCH * LENGTH / statistics.median(side) for side in (one, two)]
        ratios = [a / b for a, b in zip(one, two, strict=True)]
        print(
            f"| {name} | {rates[0]:,.0f} | {rates[1]:,.0f} | {rates[1] / rates[0]:.2f}x "
            f"| {min(ratios):.2f}x to {max(ratios):.2f}x |"
        )


def estimate(timer: Timer) -> None:
    shares = [BATCH, BATCH // 2, math.ceil(BATCH / 8), 1]
    timings = [partial(timer.ferry, "alone", share) for share in shares]
    timings += [partial(timer.ferry, launcher, 2) for launcher in ("shared memory", "TCP")]
    *alone, shared, tcp = map(statistics.median, timer.rounds(*timings))
    step, sent = dict(zip(shares, alone, strict=True)), timer.bytes_sent()
    for share, seconds in step.items():
        print(f"A step on {share} sequences: {1e3 * seconds:.1f} ms")
    print(f"Each of 2 ranks sends {sent / 1e6:.2f} MB a step")
    print(f"That adds {1e3 * (shared - step[1]):.1f} ms through shared memory", end=", ")
    print(f"and {1e3 * (tcp - step[1]):.1f} ms through TCP\n")

    print("| Estimate | Network | Exchange, ms | Batch 50 | Batch 50 a machine |")
    print("|---|---|---:|---:|---:|")
    for machines in (8, 64):
        for name, (bandwidth, latency, message) in NETWORKS.items():
            growth = 2 * (machines - 1) / machines  # of the bytes, from 2 ranks
            exchange = growth * (sent / bandwidth + tcp - step[1])
            exchange += ROUNDS * (latency + (machines - 1) * message)
            fixed = step[BATCH] / (step[math.ceil(BATCH / machines)] + exchange)
            grown = machines * step[BATCH] / (step[BATCH] + exchange)
            print(
                f"| {machines} machines | {name} | {1e3 * exchange:.0f} "
                f"| {fixed:.1f}x | {grown:.1f}x |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    parser.add_argument("what", choices=["compare", "ferry", "estimate"], help="ferry: no peer")
    parser.add_argument("--text", type=Path, help="training data (default: generated)")
    parser.add_argument("--steps", type=int, default=50, help="for a measurement at batch 50")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        timer = Timer(args, Path(folder))
        if args.what == "estimate":
            estimate(timer)
        else:
            compare(timer, args.what == "compare")


if __name__ == "__main__":
    main()
