"""Files with the shapes of Tiny Shakespeare and Multi30k, for when those are not at hand."""

import random
from pathlib import Path


def zipf(count: int, draws: int, rng: random.Random) -> list[int]:
    """Ids by Zipf's law, with each id mixed in twice so that none is too rare to count."""
    ids = [int(count ** rng.random()) - 1 for _ in range(draws - 2 * count)] + 2 * list(
        range(count)
    )
    rng.shuffle(ids)
    return ids


def write_text(path: Path) -> None:
    path.write_text(
        "".join(chr(ord("0") + i) for i in zipf(65, 1_115_394, random.Random(1))), "utf-8"
    )


def write_pairs(source: Path, target: Path) -> None:
    rng = random.Random(1)
    source_lengths = [rng.lognormvariate(2.465, 0.33) for _ in range(29_000)]
    target_lengths = [length + rng.gauss(0.6, 2.0) for length in source_lengths]
    for path, words, lengths in ((source, 7855, source_lengths), (target, 5917, target_lengths)):
        sizes = [max(1, round(length)) for length in lengths]
        ids = iter(zipf(words, sum(sizes), rng))
        lines = (" ".join(f"w{next(ids)}" for _ in range(size)) + "\n" for size in sizes)
        path.write_text("".join(lines), "utf-8")
