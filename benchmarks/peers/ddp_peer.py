"""char-large under PyTorch's DistributedDataParallel, with Gloo and one thread for each process."""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from models import CharConfig, CharRnn, map_state
from workloads import updater

BATCH = LENGTH = 50
WARMUP = 3


def train(rank: int, args: argparse.Namespace, store: str) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(1)
    text = args.text.read_text("utf-8")
    index = {c: i for i, c in enumerate(sorted(set(text)))}
    streams = torch.tensor([index[c] for c in text[: len(text) // BATCH * BATCH]]).view(BATCH, -1)
    ids = streams.chunk(args.ranks)[rank].T.contiguous()
    model: torch.nn.Module = CharRnn(CharConfig(hidden=512), len(index))
    if args.ranks > 1:
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=args.ranks)
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    update, state, start = updater(model), None, 0.0
    for step in range(WARMUP + args.steps):
        if step == WARMUP:
            start = time.perf_counter()
        at = step * LENGTH % (len(ids) - LENGTH)
        logits, state = model(ids[at : at + LENGTH], state)
        state = map_state(torch.Tensor.detach, state)
        update(F.cross_entropy(logits.flatten(0, 1), ids[at + 1 : at + LENGTH + 1].flatten()))
    rate = args.steps * BATCH * LENGTH / (time.perf_counter() - start)
    if rank == 0:
        print(json.dumps({"tokens_per_second": rate}))
    if args.ranks > 1:
        dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--ranks", type=int, choices=[1, 2, 5, 10, 25], default=2)
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(
            train, (args, f"{folder}/store"), args.ranks, start_method="fork"
        )


if __name__ == "__main__":
    main()
