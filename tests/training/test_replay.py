import copy

import pytest
import torch
import torch.nn.functional as F

from manifoldnet.data import Samples
from manifoldnet.training.modules.replay import train_in_memory, warmup_cosine


def test_it_takes_the_steps_of_a_plain_loop(device):
    model, x, y = torch.nn.Linear(3, 2), torch.randn(10, 3), torch.randn(10, 2)
    twin, expected = copy.deepcopy(model), []
    optimizer, generator = torch.optim.AdamW(twin.parameters()), torch.Generator().manual_seed(0)
    batches = [b for _ in range(4) for b in torch.randperm(10, generator=generator)[:9].split(3)]
    for step, batch in enumerate(batches):
        optimizer.param_groups[0]["lr"] = 0.1 * warmup_cosine(step, 12)
        optimizer.zero_grad()
        expected.append(F.mse_loss(twin(x[batch]), y[batch]))
        expected[-1].backward()
        optimizer.step()
    history = train_in_memory(
        model.to(device),
        lambda x, y: F.mse_loss(model(x), y),
        Samples.from_pairs(x, y),
        steps=12,
        batch_size=3,
        lr=0.1,
        generator=generator.manual_seed(0),
    )
    torch.testing.assert_close(history.cpu(), torch.stack(expected))
    torch.testing.assert_close(model.cpu().state_dict(), twin.state_dict())


def test_divergence_and_an_oversized_batch_are_explained():
    model, samples = torch.nn.Linear(1, 1), Samples.from_pairs(torch.ones(4, 1), torch.ones(4, 1))
    with pytest.raises(ValueError, match="diverged in step 1"):
        train_in_memory(model, lambda x, y: model(x).sum() * torch.nan, samples, 3, 2)
    with pytest.raises(ValueError, match="batches of 1 to 4"):
        train_in_memory(model, lambda x, y: model(x).sum(), samples, 3)
