import pytest
import torch

from archive.episodes import Sampled
from model_ops.checkpoints.model_files import folder_id
from model_ops.jobs import PolicyGradient, Probe, SftSettings, Train, Weights
from model_ops.local.loading import load_model
from model_ops.local.logprobs import probe
from model_ops.local.packing import use_packed_attention
from model_ops.local.serving.scheduler import Scheduler
from model_ops.local.training import rl
from tests.model_ops.serving import serve

ROWS = [
    Sampled(prompt_ids=[5, 6, 7, 8], completion_ids=[20, 21, 22]),
    Sampled(prompt_ids=[5, 6, 7, 8], completion_ids=[30]),
    Sampled(prompt_ids=[5, 6, 9], completion_ids=[40, 41]),
]


@pytest.mark.parametrize("packed", [True, False])
def test_the_loss_sees_each_rows_own_logprobs_whatever_the_padding(tiny, in_fp32, packed):
    model = load_model(tiny.model)
    wanted = [probe(model, row).logprobs for row in ROWS]
    if packed:
        use_packed_attention(model)
    batch = rl._batch(model, ROWS, [1.0, 0.0, -1.0])
    ids, mask = (
        torch.cat([batch[f"prompt_{x}"], batch[f"completion_{x}"]], 1) for x in ("ids", "mask")
    )
    found, *_ = rl._Trainer._get_per_token_logps_and_entropies(None, model, ids, mask, 3)
    for row, logprobs in zip(found, wanted, strict=True):
        assert row[: len(logprobs)].tolist() == pytest.approx(logprobs, abs=1e-4)
    assert torch.allclose(found, batch["old_per_token_logps"].to(found.device), atol=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_update_moves_each_reply_the_way_of_its_advantage(tiny, in_fp32, tmp_path, sign):
    job = Train(
        parent=tiny,
        rows=ROWS[:2],
        loss=PolicyGradient(advantages=[sign, -sign]),
        settings=SftSettings(learning_rate=0.003),
        seed=0,
        max_seconds=None,
        out=tmp_path / "out",
    )
    assert rl.train(job).tokens == 12
    child = Weights(id=folder_id(job.out), model=tiny.model, adapter=job.out)
    for row, advantage in zip(job.rows, job.loss.advantages, strict=True):
        before, after = (serve(Scheduler(), Probe(weights=w, row=row))[0] for w in (tiny, child))
        assert advantage * (sum(after.logprobs) - sum(before.logprobs)) > 0
