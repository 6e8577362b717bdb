"""Tokens are drawn on the logits' own device, as the definitions say."""

from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from model_ops.local.serving.sampling import Sampler, draw, for_sampling


def drawn_by_sorting_everything(logits, top_p, seed):
    weights = logits.softmax(-1)
    ordered, order = weights.sort(descending=True, stable=True)
    weights[order[ordered.cumsum(0) - ordered >= top_p]] = 0
    cumulative = weights.double().cumsum(0)
    point = torch.rand(1, generator=torch.Generator().manual_seed(seed), dtype=torch.double)
    return int(torch.searchsorted(cumulative, point * cumulative[-1], right=True))


@pytest.mark.parametrize("top_p", [0.01, 0.5, 0.95])
@pytest.mark.parametrize("spread", [0, 1, 5])
def test_top_p_draws_what_sorting_the_whole_vocabulary_would(top_p, spread):
    for seed in range(20):
        noise = torch.randn(3000, generator=torch.Generator().manual_seed(seed))
        logits = (spread * noise).bfloat16().float()  # with many ties
        token = draw(
            logits, {"temperature": 1, "top_p": top_p}, torch.Generator().manual_seed(seed)
        )
        assert token == drawn_by_sorting_everything(logits, top_p, seed)


def test_penalties_bias_and_grammar_leave_the_logits_on_their_device():
    """Fake tensors hold no data, but raise as a GPU's do if one on the CPU is mixed in."""
    request = {
        "frequency_penalty": 1, "presence_penalty": 1, "logit_bias": {"3": 1},
        "extra_body": {"repetition_penalty": 1.2},
    }  # fmt: skip
    matcher = SimpleNamespace(compute_logit_bias=lambda: bytes(64))
    sampler = Sampler(request, [1, 2], matcher, [0])
    with FakeTensorMode(allow_non_fake_inputs=True):
        logits = for_sampling(torch.empty(64, dtype=torch.bfloat16, device="meta"))
        logits = sampler._constrained(sampler._penalised(logits, [4]))
    assert (logits.device.type, logits.dtype) == ("meta", torch.float32)
