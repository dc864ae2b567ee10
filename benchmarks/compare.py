"""Runs every workload with ferry and the peers in turn, and prints a table of the ratios."""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import generated_data
from programs import HERE, Command, add_common_arguments, run, run_cases

# The products that the model's definition asks for, per token or translated sentence. Those of the
# seq2seq models are for Multi30k's lengths and vocabularies.
MEGAFLOPS = {
    "char-small": 1.43,
    "char-large": 19.9,
    "char-gru": 0.2,
    "reverse": 3.76,
    "luong": 17.3,
    "vis-lstm": 26.5,
    "custom-cell": 0.197,
    "sample": 0.475,
    "translate": 363,
}
IN_JAX = ["char-small", "char-large", "char-gru", "custom-cell", "sample"]
REVERSE = "--cell gru --embed 128 --dropout 0 --batch 32 --attention dot --no-input-feeding"
TRAIN_FLAGS = {
    "char-small": "char-rnn",
    "char-large": "char-rnn --hidden 512",
    "char-gru": "char-rnn --cell gru --embed 50 --hidden 50 --batch 1 --seq-len 200",
    "reverse": f"seq2seq {REVERSE}",
    "luong": "seq2seq",
}


@dataclass(order=True)
class Result:
    rate: float
    peak_mib: float
    peer: str = ""


class Comparison:
    def __init__(self, args: argparse.Namespace, folder: Path):
        self.args, self.folder = args, folder
        self.ferry = args.bin / "ferry"
        if not args.text:
            args.text = folder / "text"
            generated_data.write_text(args.text)
        if not args.source:
            args.source, args.target = folder / "source", folder / "target"
            generated_data.write_pairs(args.source, args.target)
        digits = [random.choices("0123456789", k=random.randint(1, 10)) for _ in range(10_000)]
        rows = (f"{' '.join(row)}\t{' '.join(reversed(row))}\n" for row in digits)
        (folder / "digits.tsv").write_text("".join(rows), "utf-8")

    def data(self, name: str) -> Command:
        if name == "luong":
            return ["--source", self.args.source, "--target", self.args.target]
        return (
            ["--pairs", self.folder / "digits.tsv"]
            if name == "reverse"
            else ["--text", self.args.text]
        )

    def train(self, name: str, steps: int) -> tuple[Path, dict, float]:
        """The run's folder, its last report and its peak memory."""
        out = Path(tempfile.mkdtemp(dir=self.folder))
        flags: Command = [
            "--preset",
            "reference",
            "--steps",
            steps,
            "--save-every",
            steps,
            "--out",
            out,
        ]
        finished = run(
            [
                self.ferry,
                "train",
                *TRAIN_FLAGS[name].split(),
                *self.data(name),
                *flags,
                *self.device(),
            ]
        )
        return (
            out,
            json.loads((out / "metrics.jsonl").read_text().splitlines()[-1]),
            finished.peak_mib,
        )

    def device(self) -> Command:
        return ["--device", "cpu", "--threads", self.args.threads]

    def translating(self) -> Command:
        return ["translate", self.args.model, "--batch", 128, "--source", self.args.test_source]

    def time_ferry(self, name: str) -> Result:
        """Through the command wherever one does the job. Only training leaves out its start."""
        if name in TRAIN_FLAGS:
            trial = self.train(name, 20)[1]
            _, report, peak = self.train(
                name, max(20, round(20 * self.args.seconds / trial["seconds"]))
            )
            return Result(report["tokens"] / report["seconds"], peak)
        if name == "sample":
            length = round(100_000 * self.args.seconds)
            finished = run(
                [
                    self.ferry,
                    "sample",
                    self.train("char-small", 20)[0],
                    "--length",
                    length,
                    *self.device(),
                ]
            )
            return Result(length / finished.seconds, finished.peak_mib)
        if name == "translate":
            finished = run([self.ferry, *self.translating(), *self.device()])
            return Result(finished.output.count("\n") / finished.seconds, finished.peak_mib)
        finished = run(
            [self.args.bin / "ferry-bench", name, "--seconds", self.args.seconds, *self.device()]
        )
        return Result(json.loads(finished.output)["tokens_per_second"], finished.peak_mib)

    def time_torch(self, name: str, threads: int) -> Result:
        peer: Command = [self.args.torch, HERE / "peers/peer.py", "--threads", threads]
        if name == "translate":
            finished = run([*peer, *self.translating()], peer=True)
            rate = json.loads(finished.messages.splitlines()[-1])["sentences_per_second"]
        else:
            data = [*self.data("luong"), *self.data("char-small")]
            finished = run([*peer, "time", name, "--seconds", self.args.seconds, *data], peer=True)
            rate = json.loads(finished.output)["tokens_per_second"]
        return Result(rate, finished.peak_mib, "PyTorch")

    def time_jax(self, name: str) -> Result:
        finished = run(
            [self.args.jax, HERE / "peers/jax_peer.py", name, self.args.seconds], peer=True
        )
        return Result(json.loads(finished.output)["tokens_per_second"], finished.peak_mib, "JAX")

    def time_all(self, name: str) -> tuple[Result, Result, Result]:
        """The medians of ferry, of the faster peer and of PyTorch, each peer at its best."""
        rounds = []
        for _ in range(self.args.repeats):
            ours = self.time_ferry(name)
            # The workloads that are too small to share out are the ones that JAX wins.
            counts = {self.args.threads, 1} if name in IN_JAX[2:] else {self.args.threads}
            torch = max(self.time_torch(name, threads) for threads in counts)
            best = max(torch, self.time_jax(name)) if self.args.jax and name in IN_JAX else torch
            rounds.append((ours, best, torch))
        ours, best, torch = (sorted(side)[len(side) // 2] for side in zip(*rounds, strict=True))
        return ours, best, torch

    def first_lines(self) -> str:
        line = self.folder / "line"
        line.write_text(self.args.test_source.read_text("utf-8").partition("\n")[0] + "\n", "utf-8")
        words: Command = ["translate", self.args.model, "--source", line]
        ours = statistics.median(
            run([self.ferry, *words, *self.device()]).seconds for _ in range(5)
        )
        peer = [self.args.torch, HERE / "peers/peer.py", *words]
        theirs = statistics.median(run(peer, peer=True).seconds for _ in range(3))
        return (
            f"One line, start to exit: {ours:.3f} s against {theirs:.3f} s, {theirs / ours:.0f}x."
        )


def draw(ratios: dict[str, float], path: Path) -> None:
    from matplotlib import pyplot  # only a chart needs it

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(6.5, 3.4), layout="constrained")
    axes.bar_label(
        axes.barh(list(ratios), list(ratios.values()), color="#2a6f97"), fmt="%.2fx", padding=3
    )
    axes.axvline(1, color="#d1495b")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("ferry's speed over that of the faster of PyTorch and JAX")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    parser.add_argument("--jax", help="a Python with jax; without one, PyTorch is the only peer")
    parser.add_argument("--only", nargs="+", choices=MEGAFLOPS, default=list(MEGAFLOPS))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=3, help="for each measurement")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw, with matplotlib")
    for name in ("--text", "--source", "--target"):
        parser.add_argument(name, type=Path, help="training data (default: generated)")
    for name in ("--model", "--test-source"):
        parser.add_argument(
            name, type=Path, help="translate needs both: an untrained model never stops"
        )
    args = parser.parse_args()
    if bool(args.source) != bool(args.target) or bool(args.model) != bool(args.test_source):
        parser.error("--source goes with --target, and --model with --test-source")
    if not args.model and "translate" in args.only:
        print("translate is left out: it needs --model and --test-source", file=sys.stderr)
        args.only.remove("translate")

    peak = run_cases(args.bin, "^peak", args.threads, 1)["peak"]["flops"]
    print("| Workload | ferry | Faster peer | Ratio | Of the FMA peak | MiB, ferry / PyTorch |")
    print("|---|---:|---:|---:|---:|---:|")
    ratios = {}
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(args, Path(folder))
        for name in args.only:
            ours, best, torch = comparison.time_all(name)
            ratios[name] = ours.rate / best.rate
            share = ours.rate * 1e6 * MEGAFLOPS[name] / peak
            print(
                f"| `{name}` | {ours.rate:,.0f} | {best.peer} {best.rate:,.0f} "
                f"| {ratios[name]:.2f}x | {share:.0%} "
                f"| {ours.peak_mib:.0f} / {torch.peak_mib:.0f} |",
                flush=True,
            )
        if ratios:
            print(f"\nGeometric mean: {statistics.geometric_mean(ratios.values()):.2f}x.")
        print(f"FMA peak on {args.threads} threads: {peak / 1e9:.0f} GFLOP/s.")
        if "translate" in args.only:
            print(comparison.first_lines())
    if args.chart:
        draw(ratios, args.chart)


if __name__ == "__main__":
    main()
