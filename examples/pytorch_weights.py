"""The PyTorch side of pytorch_weights.cpp. Needs torch and safetensors.

`write FILE` saves a new tagger, as it did pytorch_weights.safetensors. `check FILE` loads one, and
fails unless it gives the result that was saved with it.
"""

import argparse

import torch
from safetensors.torch import load_file, save_file
from torch import nn


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(10, 4)
        self.lstm = nn.LSTM(4, 3, num_layers=2, bidirectional=True)
        self.norm = nn.LayerNorm(6)
        self.head = nn.Linear(6, 3)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.norm(self.lstm(self.words(ids))[0]))


class Parcel(nn.Module):
    """A tagger with an input [time, batch] and its result."""

    def __init__(self) -> None:
        super().__init__()
        self.model = Tagger()
        self.register_buffer("ids", torch.randint(10, (5, 4)))
        self.register_buffer("logits", self.model(self.ids).detach())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["write", "check"])
    parser.add_argument("file")
    args = parser.parse_args()

    torch.manual_seed(1)
    parcel = Parcel()
    if args.action == "write":
        save_file(parcel.state_dict(), args.file)
    else:
        parcel.load_state_dict(load_file(args.file))
        torch.testing.assert_close(parcel.model(parcel.ids), parcel.logits)
        print("PyTorch agrees with the file")


if __name__ == "__main__":
    main()
