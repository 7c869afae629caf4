from pathlib import Path

import torch
from torch import nn

from experiments import adapters
from experiments.__main__ import run_study

CONFIG = Path(__file__).parents[2] / "configs" / "experiments" / "adapters.yaml"


class Block(nn.Module):
    """It has the projections of GPT-2, which are square here."""

    def __init__(self):
        super().__init__()
        self.attn = nn.ModuleDict({name: nn.Linear(10, 10) for name in ("c_attn", "c_proj")})
        self.mlp = nn.ModuleDict({name: nn.Linear(10, 10) for name in ("c_fc", "c_proj")})

    def forward(self, x):
        for layer in [*self.attn.values(), *self.mlp.values()]:
            x = x + layer(x)
        return x


def test_both_adapters_learn_and_one_stays_orthonormal(tmp_path, monkeypatch):
    top = nn.Sequential(Block(), nn.Identity(), nn.Linear(10, 3)).requires_grad_(False)
    windows = [(x, x[..., :3].argmax(-1)) for x in torch.randn(3, 90, 4, 10)]
    monkeypatch.setattr(adapters, "prepared", lambda *_: (top, windows))
    run_study(CONFIG, tmp_path, ["--rates", "[0.03]", "--seeds", "[0]"])
    lines = (tmp_path / "table.md").read_text().strip().splitlines()
    none, plain, orthonormal = (line.split("|")[2:] for line in lines[-3:])
    assert max(float(plain[0]), float(orthonormal[0])) < 0.7 * float(none[0])
    assert float(orthonormal[3]) < 1e-5 < float(plain[3])
