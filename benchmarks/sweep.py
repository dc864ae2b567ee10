"""Times the cases of ferry-cases beside their PyTorch twins, and lists them, worst first."""

import argparse
import statistics
from collections import defaultdict

from programs import HERE, add_common_arguments, conversation, run, run_cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    parser.add_argument("--filter", default="/", help="a regular expression for the cases' names")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=0.1, help="for each case")
    parser.add_argument("--repeats", type=int, default=3, help="rounds to take medians of")
    args = parser.parse_args()

    listing = [
        args.bin / "ferry-cases",
        "--benchmark_list_tests",
        f"--benchmark_filter={args.filter}",
    ]
    names = [line.removesuffix("/real_time") for line in run(listing).output.split()]
    rows = []
    for threads in args.threads:
        peer = [args.torch, HERE / "peers/cases.py", "--threads", threads]
        with conversation([*peer, "--seconds", args.seconds]) as time_peer:
            for name in (name for name in names if name != "peak"):
                # Each pair is timed back to back, since a shared machine's speed drifts.
                rounds = []
                for _ in range(args.repeats):
                    ours = run_cases(args.bin, f"^{name}/", threads, args.seconds)
                    mine = ours[name]["real_time"]
                    theirs = 1e6 * float(time_peer(name))
                    rounds.append((theirs / mine, name, threads, mine, theirs))
                rows.append(statistics.median_low(rounds))

    print(f"{'case':<52}threads   ferry, us PyTorch, us   ratio")
    families = defaultdict(list)
    for ratio, name, threads, mine, theirs in sorted(rows):
        print(f"{name:<52}{threads:>7}{mine:>12.2f}{theirs:>12.2f}{ratio:>8.2f}")
        families[name.partition("/")[0]].append(ratio)
    for family, ratios in sorted(families.items()):
        slower = sum(ratio < 1 for ratio in ratios)
        mean = statistics.geometric_mean(ratios)
        print(
            f"{family}: {slower} of {len(ratios)} slower, worst {ratios[0]:.2f}, typical {mean:.2f}"
        )


if __name__ == "__main__":
    main()
