"""PyTorch's twins of ferry-cases. For each name that it reads, it prints the seconds."""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from files import pad
from models import BOS, CELLS, EOS, PAD, Seq2Seq, Seq2SeqConfig
from torch import Tensor, nn
from workloads import updater

WARM_UP = 3  # steps, in which the allocator grows
STEPS = 20
Step = Callable[[], Any]


def op(name: str, height: int, width: int) -> Step:
    x, y, positive = (
        torch.randn(height, width),
        torch.randn(height, width),
        torch.rand(height, width),
    )
    row, mask = torch.randn(width), y > 0
    rows, classes = torch.randint(height, (height,)), torch.randint(width, (height,))
    columns = torch.randint(width, (height, width))
    batch, lengths = x.view(-1, 4, width), torch.tensor([height // 4, height // 8, height // 4, 1])
    sequences = [batch[:length, i] for i, length in enumerate(lengths)]

    def filled(value: float) -> Tensor:
        return batch.masked_fill((torch.arange(len(batch))[:, None] >= lengths)[..., None], value)

    ops: dict[str, Step] = {
        "add": lambda: x + y,
        "add-row": lambda: x + row,
        "subtract": lambda: x - y,
        "multiply": lambda: x * y,
        "scale": lambda: x * 2,
        "divide": lambda: x / y,
        "negate": x.neg,
        "pow": lambda: positive**1.7,
        "maximum": lambda: x.maximum(y),
        "minimum": lambda: x.minimum(y),
        "clamp": lambda: x.clamp(-1, 1),
        **{f: getattr(x, f) for f in "abs sign floor square exp sin cos tanh sigmoid relu".split()},
        **{f: getattr(x, f) for f in "isfinite isnan clone sum".split()},
        **{f: getattr(positive, f) for f in "sqrt rsqrt log log1p".split()},
        "leaky_relu": lambda: F.leaky_relu(x),
        "softplus": lambda: F.softplus(x),
        "silu": lambda: F.silu(x),
        "gelu": lambda: F.gelu(x),
        "less": lambda: x < y,
        "equal": lambda: x == y,
        "and": lambda: mask & mask,
        "not": lambda: ~mask,
        "where": lambda: torch.where(mask, x, y),
        "masked_fill": lambda: x.masked_fill(mask, 0),
        "cast": x.double,
        "sum-rows": lambda: x.sum(1),
        "sum-columns": lambda: x.sum(0),
        "mean": lambda: x.mean(1),
        "variance": lambda: x.var(1),
        "norm": lambda: torch.linalg.vector_norm(x, dim=1),
        "max": lambda: x.amax(1),
        "min": lambda: x.amin(0),
        "any": lambda: mask.any(1),
        "all": lambda: mask.all(1),
        "cumsum": lambda: x.cumsum(1),
        "argmax": lambda: x.argmax(1),
        "argmin": lambda: x.argmin(1),
        "top_k": lambda: x.topk(5),
        "sort": lambda: x.sort(descending=True),
        "softmax": lambda: x.softmax(1),
        "softmax-columns": lambda: x.softmax(0),
        "log_softmax": lambda: x.log_softmax(1),
        "logsumexp": lambda: x.logsumexp(1),
        "layer_norm": lambda: F.layer_norm(x, (width,), row, row),
        "cross_entropy": lambda: F.cross_entropy(x, classes),
        "nll_loss": lambda: F.nll_loss(x, classes),
        "mse_loss": lambda: F.mse_loss(x, y),
        "binary_cross_entropy": lambda: F.binary_cross_entropy(positive, positive),
        "binary_cross_entropy_with_logits": lambda: F.binary_cross_entropy_with_logits(x, positive),
        "matmul": lambda: x @ y.T,
        "matmul-vector": lambda: x @ row,
        "matmul-batched": lambda: x.view(-1, 4, width) @ y.view(-1, width, 4),
        "reshape": lambda: x.reshape(-1),
        "slice": lambda: x[:, 1:5],
        "transpose": lambda: x.T.contiguous(),
        "flip": lambda: x.flip(1),
        "cat": lambda: torch.cat([x, y], 1),
        "stack": lambda: torch.stack([x, y]),
        "chunk": lambda: x.chunk(4, 1),
        "unbind": x.unbind,
        "lookup": lambda: F.embedding(rows, x),
        "index_select": lambda: x.index_select(1, classes),
        "index_add": lambda: x.index_add(0, rows, y),
        "gather": lambda: x.gather(1, columns),
        "scatter_add": lambda: x.scatter_add(1, columns, y),
        "one_hot": lambda: F.one_hot(classes, width),
        "zeros": lambda: torch.zeros_like(x),
        "arange": lambda: torch.arange(height * width),
        "eye": lambda: torch.eye(width),
        "rand": lambda: torch.rand_like(x),
        "randn": lambda: torch.randn_like(x),
        "randint": lambda: torch.randint(100, (height, width)),
        "dropout": lambda: F.dropout(x, 0.3),
        "sample": lambda: torch.multinomial(x.softmax(1), 1),
        "causal_mask": lambda: torch.ones(width, width, dtype=torch.bool).triu_(1),
        "floor_divide": lambda: columns // 7,
        "remainder": lambda: columns % 7,
        "or": lambda: mask | mask,
        "randperm": lambda: torch.randperm(height * width),
        "accuracy": lambda: (x.argmax(1) == classes).float().mean(),
        "pad_sequences": lambda: nn.utils.rnn.pad_sequence(sequences),
        "padding_mask": lambda: torch.arange(height * width) >= lengths[:, None],
        "fill_padding": lambda: filled(0),
        "last_step": lambda: batch[lengths - 1, torch.arange(4)],
        "mean_over_time": lambda: filled(0).sum(0) / lengths[:, None],
        "max_over_time": lambda: filled(-torch.inf).amax(0),
    }
    return ops[name]


def linear(rows: int, outputs: int, inputs: int) -> Step:
    x, weight, bias = torch.randn(rows, inputs), torch.randn(outputs, inputs), torch.randn(outputs)
    return lambda: F.linear(x, weight, bias)


def training(model: nn.Module, loss: Callable[[], Tensor]) -> Step:
    update = updater(model, 1e-3)
    return lambda: update(loss())


def recurrent(cell: str, hidden: int, batch: int) -> Step:
    layer, x = CELLS[cell](hidden, hidden), torch.randn(STEPS, batch, hidden)
    return training(layer, lambda: layer(x)[0].mean())


def seq2seq(cell: str, attention: str, hidden: int, batch: int) -> Step:
    model = Seq2Seq(
        Seq2SeqConfig(cell, embed=hidden, hidden=hidden, attention=attention), 1000, 1000
    )
    rows = [[*torch.randint(4, 1000, (STEPS - i % 5,)).tolist(), EOS] for i in range(batch)]
    source, target = pad(rows), pad([[BOS, *row] for row in rows])
    tokens = int((target[1:] != PAD).sum())
    return training(model, lambda: model(source, target) / tokens)


def transformer(steps: int, batch: int, width: int) -> Step:
    block = nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, "gelu", norm_first=True)
    x, mask = (
        torch.randn(steps, batch, width),
        nn.Transformer.generate_square_subsequent_mask(steps),
    )
    return training(block, lambda: block(x, mask, is_causal=True).mean())


def seconds_per_step(step: Step, seconds: float) -> float:
    """As Google Benchmark does it: ever more steps, until they take long enough."""
    for _ in range(WARM_UP):
        step()
    count = 1
    while True:
        start = time.perf_counter()
        for _ in range(count):
            step()
        if (taken := time.perf_counter() - start) >= seconds:
            return taken / count
        count = max(count + 1, min(10 * count, int(1.4 * count * seconds / taken)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=0.1)
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.set_num_threads(args.threads)
    builders: list[Callable[..., Step]] = [op, linear, recurrent, seq2seq, transformer]
    families = {builder.__name__: builder for builder in builders}
    for name in sys.stdin:
        family, *words = name.strip().split("/")
        step = families[family](*(int(word) if word.isdigit() else word for word in words))
        print(seconds_per_step(step, args.seconds), flush=True)


if __name__ == "__main__":
    main()
