"""Low-rank adapters on a pretrained language model, with orthonormal and with free inputs."""

import copy
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor, nn

import manifoldnet as mn
from experiments.figures import COLORS, panels, save, write_table

METHODS = ["plain", "orthonormal"]
_ADAPTED = ["attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"]
_TUNING_SEED = 10

Windows = tuple[Tensor, Tensor]  # the inputs of the tuned blocks, and the tokens that follow


class Adapted(nn.Module):
    """A frozen GPT-2 projection plus up(down(x)). `down` starts orthonormal, and `up` at zero."""

    def __init__(self, frozen: Any, rank: int, method: str) -> None:
        super().__init__()
        inputs, outputs = frozen.weight.shape
        self.frozen = frozen
        self.down, self.up = nn.Linear(inputs, rank, False), nn.Linear(rank, outputs, False)
        nn.init.orthogonal_(self.down.weight)
        nn.init.zeros_(self.up.weight)
        if method == "orthonormal":
            mn.optim.constrain(self.down, "weight", mn.Stiefel(inputs, rank))

    def forward(self, x: Tensor) -> Tensor:
        return self.frozen(x) + self.up(self.down(x))


def text_windows(tokenizer: Any, length: int) -> list[Tensor]:
    """Tokens (count, length + 1) of Python's help, for training, validation and test.

    Long topics repeat short ones, so each paragraph is kept once, and then topics are dealt out.
    """
    seen: set[str] = set()
    texts: list[list[str]] = [[], [], []]
    for number, (_, topic) in enumerate(sorted(topics.items())):
        for paragraph in (" ".join(part.split()) for part in topic.split("\n\n")):
            if paragraph not in seen:
                seen.add(paragraph)
                texts[max(0, number % 5 - 2)].append(paragraph)
    tokens = (tokenizer("\n".join(text), verbose=False).input_ids for text in texts)
    return [torch.tensor(each).unfold(0, length + 1, length) for each in tokens]


def loss_of(top: nn.Module, states: Tensor, following: Tensor) -> Tensor:
    return nn.functional.cross_entropy(top(states).flatten(0, 1), following.flatten())


@torch.no_grad()
def mean_loss(top: nn.Module, windows: Windows) -> float:
    return float(loss_of(top, *windows))


def tuned(
    top: nn.Sequential, method: str, rank: int, lr: float, seed: int, train: Windows, batch: int
) -> nn.Sequential:
    """A copy of `top` with adapters, after one pass over `train` with a rate that falls to zero."""
    torch.manual_seed(seed)
    top = copy.deepcopy(top)
    for block in top[:-2]:
        for name in _ADAPTED:
            block.set_submodule(name, Adapted(block.get_submodule(name), rank, method))
    # Adam moves each entry of a plain weight by lr, but a whole point by lr: even that out.
    groups = [
        {"params": [w], "lr": lr * w.numel() ** 0.5 if hasattr(w, "geometry") else lr}
        for w in top.parameters()
        if w.requires_grad
    ]
    batches = torch.randperm(len(train[0])).split(batch)
    optimizer = mn.optim.RiemannianAdam(groups)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
    for rows in batches:
        optimizer.zero_grad()
        loss_of(top, train[0][rows], train[1][rows]).backward()
        optimizer.step()
        schedule.step()
    return top


def described(top: nn.Module) -> tuple[float, float]:
    """The worst entry of AAᵀ - I over the adapters, and their mean effective rank."""
    defects, ranks = [], []
    for each in top.modules():
        if isinstance(each, Adapted):
            down, up = each.down.weight.detach().double(), each.up.weight.detach().double()
            defects.append(float((down @ down.T - torch.eye(len(down))).abs().max()))
            values = torch.linalg.svdvals(up @ torch.linalg.qr(down.T).R.T)
            ranks.append(math.exp(torch.special.entr(values / values.sum()).sum()))
    return max(defects), statistics.mean(ranks)


@torch.no_grad()
def prepared(
    model: str, blocks: int, length: int, counts: Sequence[int]
) -> tuple[nn.Sequential, list[Windows]]:
    """The top `blocks` with an output over the text's own tokens, and each split's inputs."""
    from transformers import AutoModel, AutoTokenizer

    splits = text_windows(AutoTokenizer.from_pretrained(model), length)
    vocabulary = torch.cat(splits).unique()
    gpt = AutoModel.from_pretrained(model, attn_implementation="sdpa").eval()
    output = nn.Linear(gpt.config.n_embd, len(vocabulary), bias=False)
    output.weight.copy_(gpt.wte.weight[vocabulary])
    top = nn.Sequential(*gpt.h[-blocks:], gpt.ln_f, output).requires_grad_(False)
    gpt.h, gpt.ln_f = gpt.h[:-blocks], nn.Identity()

    windows, generator = [], torch.Generator().manual_seed(0)
    for tokens, count in zip(splits, counts, strict=True):
        tokens = tokens[torch.randperm(len(tokens), generator=generator)[:count]]
        states = [gpt(part[:, :-1], use_cache=False)[0] for part in tokens.split(16)]
        windows.append((torch.cat(states), torch.searchsorted(vocabulary, tokens)[:, 1:]))
    print(f"{len(vocabulary):,} distinct tokens; windows: {[len(each[0]) for each in windows]}")
    return top, windows


def run(
    out: Path,
    model: str,
    blocks: int,
    rank: int,
    length: int,
    batch: int,
    steps: int,
    held_out: int,
    rates: Sequence[float],
    seeds: Sequence[int],
) -> None:
    """Each method takes the best of `rates` on `held_out` validation windows."""
    counts = [steps * batch, held_out, held_out]
    top, (train, validation, test) = prepared(model, blocks, length, counts)
    figure, (panel,) = panels(1)
    search, results = [], [{"Adapters": "none", "Test loss": f"{mean_loss(top, test):.3f}"}]
    for method, color in zip(METHODS, COLORS, strict=False):
        trials = (tuned(top, method, rank, lr, _TUNING_SEED, train, batch) for lr in rates)
        losses = {lr: mean_loss(trial, validation) for lr, trial in zip(rates, trials, strict=True)}
        panel.semilogx(rates, list(losses.values()), "o-", color=color, label=method)
        search.append({"Adapters": method} | {f"{lr:g}": f"{v:.3f}" for lr, v in losses.items()})
        print(search[-1], flush=True)

        lr = min(losses, key=losses.__getitem__)
        ends = (tuned(top, method, rank, lr, seed, train, batch) for seed in seeds)
        scores, defects, ranks = zip(
            *[(mean_loss(e, test), *described(e)) for e in ends], strict=True
        )
        results.append(
            {
                "Adapters": method,
                "Test loss": f"{statistics.mean(scores):.3f}",
                "By seed": ", ".join(f"{score:.3f}" for score in scores),
                "Rate": f"{lr:g}",
                "Largest entry of AAᵀ - I": f"{max(defects):.1e}",
                "Effective rank": f"{statistics.mean(ranks):.1f}",
            }
        )
    panel.set(xlabel="learning rate", ylabel="validation loss, nats a token")
    panel.legend()
    save(figure, out / "adapters.png")
    write_table(out / "table.md", search, results)
