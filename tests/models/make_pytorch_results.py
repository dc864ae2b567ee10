"""Writes pytorch.safetensors, the results that model_test.cpp and decoding_test.cpp hold ferry to.

Needs torch, safetensors and sacrebleu. Weights are exact in float32, and the maths is done in
float64, one sentence at a time. A tensor is named CASE/ROLE/NAME, where the role is param, grad or
out, and the metadata under CASE is the description in that model's file.
"""

import json
from pathlib import Path

import sacrebleu
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

PAD, UNK, BOS, EOS = range(4)
MARKS = ["<pad>", "<unk>", "<s>", "</s>"]
CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}

# tests/models/examples.h has the same data.
TEXT = [[0, 3, 1], [4, 4, 2], [2, 0, 3], [1, 2, 0], [3, 1, 4]]
SOURCES = [[4, 5, 6], [6], [5, 1, 4, 4, 6], [], [4, 6]]
TARGETS = [[5, 4], [7, 1, 6, 4, 5], [], [6, 6, 7], [4, 7]]


class CharRnn(nn.Module):
    def __init__(self, cell, layers, embed, hidden):
        super().__init__()
        self.embedding = nn.Embedding(5, embed)
        self.rnn = CELLS[cell](embed, hidden, layers)
        self.output = nn.Linear(hidden, 5)

    def results(self):
        ids = torch.tensor(TEXT)
        logits = self.output(self.rnn(self.embedding(ids[:-1]))[0])
        return F.cross_entropy(logits.flatten(0, 1), ids[1:].flatten()), {"logits": logits}


class Attention(nn.Module):
    def __init__(self, kind, hidden):
        super().__init__()
        self.kind = kind
        if kind != "dot":
            self.query = nn.Linear(hidden, hidden, bias=False)
        if kind == "additive":
            self.key = nn.Linear(hidden, hidden, bias=False)
            self.score = nn.Linear(hidden, 1, bias=False)
        self.combine = nn.Linear(2 * hidden, hidden, bias=False)

    def forward(self, h, values):
        query = h if self.kind == "dot" else self.query(h)
        if self.kind == "additive":
            scores = self.score(torch.tanh(query + self.key(values)))[:, 0]
        else:
            scores = values @ query
        return torch.tanh(self.combine(torch.cat([scores.softmax(0) @ values, h])))


class Seq2Seq(nn.Module):
    def __init__(self, cell, layers, embed, hidden, bidirectional, attention, input_feeding):
        super().__init__()
        self.input_feeding = input_feeding
        width = hidden // 2 if bidirectional else hidden
        self.source_embedding = nn.Embedding(7, embed, PAD)
        self.target_embedding = nn.Embedding(8, embed, PAD)
        self.encoder = CELLS[cell](embed, width, layers, bidirectional=bidirectional)
        self.decoder = CELLS[cell](embed + hidden * input_feeding, hidden, layers)
        self.attention = Attention(attention, hidden)
        self.output = nn.Linear(hidden, 8)

    def log_probabilities(self, source, words):
        """Of what follows the start mark and each of the words."""
        values, state = self.encoder(self.source_embedding(torch.tensor([*source, EOS])))
        if self.encoder.bidirectional:
            parts = state if isinstance(state, tuple) else (state,)
            parts = tuple(torch.cat([part[0::2], part[1::2]], -1) for part in parts)
            state = parts if isinstance(state, tuple) else parts[0]
        features = [torch.zeros_like(values[0])]
        for x in self.target_embedding(torch.tensor([BOS, *words])):
            x = torch.cat([x, features[-1]]) if self.input_feeding else x
            h, state = self.decoder(x[None], state)
            features.append(self.attention(h[0], values))
        return self.output(torch.stack(features[1:])).log_softmax(-1)

    @torch.no_grad()
    def search(self, source, beam):
        """The score and the words of the best hypothesis, once `beam` of them have ended."""
        cap, live, ended = 2 * (len(source) + 1) + 10, [(0.0, [])], []
        while live and len(ended) < beam:
            length, candidates = len(live[0][1]) + 1, []
            allowed = [EOS] if length >= cap else [UNK, *range(EOS, 8)]
            for score, words in live:
                following = self.log_probabilities(source, words)[-1].tolist()
                candidates += [(score + following[word], [*words, word]) for word in allowed]
            candidates.sort(reverse=True)
            ended += [
                (s / length, words[:-1]) for s, words in candidates[:beam] if words[-1] == EOS
            ]
            live = [c for c in candidates if c[1][-1] != EOS][:beam]
        return max(ended)

    def results(self):
        nats = torch.stack(
            [
                F.nll_loss(self.log_probabilities(s, t), torch.tensor([*t, EOS]), reduction="sum")
                for s, t in zip(SOURCES, TARGETS, strict=True)
            ]
        )
        best = [self.search(source, 3) for source in SOURCES]
        return nats.sum() / sum(len(t) + 1 for t in TARGETS), {
            "nats": nats,
            "beam_scores": torch.tensor([score for score, _ in best]),
            "beam_words": torch.tensor([word for _, words in best for word in [*words, EOS]]),
        }


tensors, metadata = {}, {}


def record(kind, vocabularies, **config):
    case = "-".join([kind, *map(str, config.values())]).lower()
    model = (CharRnn if kind == "char-rnn" else Seq2Seq)(**config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter *= 1.5  # far enough from uniform for the search to have choices
    loss, outputs = model.double().results()
    loss.backward()
    roles = {
        "param": model.state_dict(),
        "grad": {name: parameter.grad for name, parameter in model.named_parameters()},
        "out": {"loss": loss, **outputs},
    }
    for role, named in roles.items():
        for name, x in named.items():
            tensors[f"{case}/{role}/{name}"] = x.detach().float() if x.is_floating_point() else x
    about = {"format": 1, "model": kind, "config": {**config, "dropout": 0.25}, **vocabularies}
    metadata[case] = json.dumps(about)


torch.manual_seed(1)
WORDS = {"source_vocab": [*MARKS, *"abc"], "target_vocab": [*MARKS, *"wxyz"]}
for i, cell in enumerate(CELLS):
    record("char-rnn", {"vocab": [*"\nab€😀"]}, cell=cell, layers=3 - i, embed=3, hidden=7 - 2 * i)
    for j, attention in enumerate(["dot", "general", "additive"]):
        bidirectional = (i + j) % 3 != 2
        record(
            "seq2seq",
            WORDS,
            cell=cell,
            layers=1 + (i + j + 1) % 2,
            embed=1 + 2 * j,
            hidden=6 if bidirectional else 5,
            bidirectional=bidirectional,
            attention=attention,
            input_feeding=(i + 2 * j) % 3 != 1,
        )

REFERENCES = ["the cat sat on the mat today", "a dog runs", "", "it is what it is"]
TRANSLATIONS = {
    "close": ["the cat sat on a mat today", "a dog runs fast", "so", "it is it is it is"],
    "short": ["the cat sat on", "dog", "", "it is"],
    "smoothed": ["the mat the cat on sat", "runs a dog", "", "is what"],
    "wrong": ["b c d e f", "g", "h", "i"],
    "tiny": ["the cat", "a dog", "", "it is"],
}
for name, lines in TRANSLATIONS.items():
    score = sacrebleu.corpus_bleu(lines, [REFERENCES], tokenize="none").score
    tensors[f"bleu/out/{name}"] = torch.tensor(score, dtype=torch.float64)
    metadata[f"bleu/{name}"] = "\n".join(lines) + "\n"
metadata["bleu"] = "\n".join(REFERENCES) + "\n"

save_file(tensors, Path(__file__).with_name("pytorch.safetensors"), metadata)
