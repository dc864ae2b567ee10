"""Writes pytorch.safetensors, the results that pytorch_test.cpp holds ferry to.

Needs torch and safetensors. Inputs are exact in float32, and the maths is done in float64. A tensor
is named CASE/ROLE/NAME, where the role is in, param, out or grad.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.optim import lr_scheduler

LENGTHS = [3, 1, 5]
PADDING = torch.arange(5) >= torch.tensor(LENGTHS)[:, None]
results = {}


def keep(case, role, tensors):
    for name, x in tensors.items():
        x = x.detach().float() if x.is_floating_point() else x
        results[f"{case}/{role}/{name}"] = x.contiguous().clone()


def randn(*shape):
    return torch.randn(shape).double().requires_grad_()


def wave(x):
    """The weight of each output element in the number that is differentiated."""
    return torch.arange(x.numel(), dtype=x.dtype).cos().reshape(x.shape)


def record(case, module, run, **inputs):
    """Keeps what `run(**inputs)` returns, and its gradients for the inputs and the module."""
    parameters = {}
    if module is not None:
        for p in module.parameters():
            nn.init.uniform_(p, -0.8, 0.8)
        parameters = dict(module.double().named_parameters())
    outputs = run(**inputs)
    sum((y * wave(y)).sum() for y in outputs).backward()
    keep(case, "in", inputs)
    keep(case, "param", parameters)
    keep(case, "out", dict(enumerate(outputs)))
    leaves = {name: x for name, x in (inputs | parameters).items() if x.requires_grad}
    keep(case, "grad", {name: x.grad for name, x in leaves.items()})
    for x in leaves.values():
        x.grad = None


def layers():
    table = nn.Embedding(5, 3, padding_idx=2)
    record("lookup", table, lambda x: [table(x)], x=torch.tensor([[0, 2, 4], [4, 4, 2]]))
    for case, layer in {
        "linear": nn.Linear(4, 3),
        "linear-no-bias": nn.Linear(4, 3, bias=False),
        "layer-norm": nn.LayerNorm(4, eps=0.1),
        "sequential": nn.Sequential(
            nn.Linear(4, 5), nn.GELU(), nn.LayerNorm(5), nn.SiLU(), nn.Linear(5, 2), nn.Tanh()
        ),
    }.items():
        record(case, layer, lambda x, layer=layer: [layer(x)], x=randn(2, 3, 4))


def recurrent(case, layer, ragged=False, given_state=False):
    def run(x, h=None, c=None):
        state = h if c is None else (h, c)
        if ragged:
            y, state = layer(pack_padded_sequence(x, LENGTHS, enforce_sorted=False), state)
            y = pad_packed_sequence(y)[0]
        else:
            y, state = layer(x, state)
        return [y, *state] if isinstance(state, tuple) else [y, state]

    depth = layer.num_layers * (1 + layer.bidirectional)
    names = ("hc" if isinstance(layer, nn.LSTM) else "h") if given_state else ""
    record(case, layer, run, x=randn(5, 3, 2), **{name: randn(depth, 3, 3) for name in names})


def recurrents():
    for name, kind in {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}.items():
        recurrent(f"{name}-no-bias", kind(2, 3, bias=False))
        recurrent(f"{name}-stacked", kind(2, 3, 2), given_state=True)
        recurrent(f"{name}-ragged", kind(2, 3, 2, bidirectional=True), True, True)


def attention(kind):
    layer = nn.Module()
    layer.combine = nn.Linear(8, 4, bias=False)
    if kind != "dot":
        layer.query = nn.Linear(4, 4, bias=False)
    if kind == "additive":
        layer.key = nn.Linear(4, 4, bias=False)
        layer.score = nn.Linear(4, 1, bias=False)

    def run(queries, values):
        q = queries if kind == "dot" else layer.query(queries)
        if kind == "additive":
            scores = layer.score(torch.tanh(q[:, :, None] + layer.key(values).transpose(0, 1)))
        else:
            scores = torch.einsum("tbh,sbh->tbs", q, values)
        weights = scores.reshape(2, 3, 5).masked_fill(PADDING, -torch.inf).softmax(-1)
        context = torch.einsum("tbs,sbh->tbh", weights, values)
        return [torch.tanh(layer.combine(torch.cat([context, queries], -1))), weights]

    record(f"attention-{kind}", layer, run, queries=randn(2, 3, 4), values=randn(5, 3, 4))


def multi_head():
    own = nn.MultiheadAttention(4, 2)
    later = torch.ones(5, 5, dtype=torch.bool).triu(1)
    record(
        "self-attention",
        own,
        lambda x: own(x, x, x, PADDING, attn_mask=later, average_attn_weights=False),
        x=randn(5, 3, 4),
    )
    cross = nn.MultiheadAttention(4, 2, bias=False)
    record(
        "cross-attention",
        cross,
        lambda q, k, v, mask: cross(q, k, v, attn_mask=mask, average_attn_weights=False),
        q=randn(2, 3, 4),
        k=randn(5, 3, 4),
        v=randn(5, 3, 4),
        mask=randn(2, 5),
    )


def losses():
    """Each case has one output for every mix of options, in the order of the loops."""
    reductions = ["mean", "sum", "none"]

    def classes(x, targets, weight):
        return [
            F.cross_entropy(
                x.permute(0, 2, 1),
                targets,
                w,
                ignore_index=ignore,
                label_smoothing=smoothing,
                reduction=reduction,
            )
            for ignore in (-100, 1)
            for w in (None, weight)
            for smoothing in (0, 0.2)
            for reduction in reductions
        ]

    def nll(x, targets, weight):
        scores = x.permute(0, 2, 1)
        return [
            F.nll_loss(scores, targets, weight, ignore_index=1, reduction=r) for r in reductions
        ]

    def mse(x, targets):
        return [F.mse_loss(x, targets, reduction=r) for r in reductions]

    def binary(x, targets, weight):
        return [
            loss
            for r in reductions
            for loss in (
                F.binary_cross_entropy(x.sigmoid(), targets, weight, reduction=r),
                F.binary_cross_entropy_with_logits(x, targets, reduction=r),
                F.binary_cross_entropy_with_logits(
                    x, targets, weight, pos_weight=weight + 1, reduction=r
                ),
            )
        ]

    ids = torch.tensor([[0, 1, 3], [2, 3, 1]])
    weight = torch.tensor([0.5, 2, 1.25, 3]).double()
    record("cross-entropy", None, classes, x=randn(2, 3, 4), targets=ids, weight=weight)
    record("nll", None, nll, x=randn(2, 3, 4), targets=ids, weight=weight)
    record("mse", None, mse, x=randn(2, 4), targets=randn(2, 4))
    record("binary", None, binary, x=randn(2, 4), targets=torch.rand(2, 4).double(), weight=weight)


def optimizers():
    """The weights after five steps on one problem, all from the same start."""
    start = nn.Linear(3, 2).state_dict()
    x = randn(5, 4, 3).detach()
    keep("training", "param", start)
    keep("training", "in", {"x": x})

    def train(name, kind, clip=None, schedule=None, **options):
        model = nn.Linear(3, 2).double()
        model.load_state_dict(start)
        optimizer = kind(model.parameters(), **options)
        scheduler = schedule(optimizer) if schedule else None
        for batch in x:
            (model(batch) - 1).square().mean().backward()
            if clip:
                clip(model.parameters())
            optimizer.step()
            optimizer.zero_grad()
            if scheduler:
                scheduler.step()
        keep("training", "out", {name: torch.cat([model.weight.flatten(), model.bias])})

    optim = torch.optim
    train("sgd", optim.SGD, lr=0.1, weight_decay=0.2)
    train("momentum", optim.SGD, lr=0.1, momentum=0.8)
    train("nesterov", optim.SGD, lr=0.1, momentum=0.8, nesterov=True, weight_decay=0.2)
    train("adam", optim.Adam)
    train("adam-options", optim.Adam, lr=0.1, betas=(0.7, 0.9), eps=0.05, weight_decay=0.2)
    train("adamw", optim.AdamW, lr=0.1)
    train("rmsprop", optim.RMSprop)
    train("rmsprop-options", optim.RMSprop, alpha=0.8, eps=0.05, momentum=0.5, weight_decay=0.2)
    train("by-norm", optim.SGD, lambda p: nn.utils.clip_grad_norm_(p, 2), lr=0.1, weight_decay=0.2)
    train("by-value", optim.SGD, lambda p: nn.utils.clip_grad_value_(p, 0.5), lr=0.1)
    train("scheduled", optim.AdamW, None, lambda o: lr_scheduler.StepLR(o, 2, 0.5), lr=0.1)


def schedules():
    for name, make in {
        "step": lambda o: lr_scheduler.StepLR(o, 3, 0.5),
        "exponential": lambda o: lr_scheduler.ExponentialLR(o, 0.9),
        "linear": lambda o: lr_scheduler.LinearLR(o, 1, 0.2, 6),
        "cosine": lambda o: lr_scheduler.CosineAnnealingLR(o, 9, 0.1),
        "warmup": lambda o: lr_scheduler.LinearLR(o, 0.25, 1, 3),
    }.items():
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
        scheduler = make(optimizer)
        rates = []
        for _ in range(10):
            rates += scheduler.get_last_lr()
            optimizer.step()
            scheduler.step()
        keep("schedules", "out", {name: torch.tensor(rates)})


if __name__ == "__main__":
    torch.manual_seed(0)
    layers()
    recurrents()
    for score in ("dot", "general", "additive"):
        attention(score)
    multi_head()
    losses()
    optimizers()
    schedules()
    path = Path(__file__).with_name("pytorch.safetensors")
    save_file(results, path, {"torch": torch.__version__})
