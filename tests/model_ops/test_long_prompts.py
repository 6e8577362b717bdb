"""Long prompts are computed in chunks, in a pool that grows, and nothing changes for it."""

import pytest
import torch
import transformers as hf

from archive.episodes import Sampled
from model_ops.checkpoints.model_files import folder_id
from model_ops.jobs import Probe, Weights
from model_ops.local import packing
from model_ops.local.serving import batch as batching
from model_ops.local.serving.chat import ChatFormat
from model_ops.local.serving.scheduler import Scheduler
from model_ops.local.serving.sequence import Sequence
from model_ops.local.serving.served import ServedModel
from tests.model_ops.serving import ask, greedy, serve
from tests.tiny_models import ARCHITECTURES, tiny_model

pytestmark = pytest.mark.usefixtures("in_fp32")

# Its full layers have wider heads than its sliding ones, and its last two reuse earlier keys.
GEMMA_4 = ARCHITECTURES["llama"] | {
    "num_hidden_layers": 4, "layer_types": 2 * ["sliding_attention", "full_attention"],
    "sliding_window": 8, "global_head_dim": 16, "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": 49152, "hidden_size_per_layer_input": 4,
}  # fmt: skip


@pytest.fixture(scope="module", params=["llama", "gemma2", "gemma3_text", "gemma4_text", "qwen3_5"])
def weights(request, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param != "gemma4_text":
        return tiny_model(folder, request.param)
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(request.param, **GEMMA_4)
    model = hf.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    assert {layer.self_attn.head_dim for layer in model.model.layers} == {8, 16}
    model.save_pretrained(folder)
    hf.AutoTokenizer.from_pretrained(tiny.model).save_pretrained(folder)
    return Weights(id=folder_id(folder), model=folder)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("model_ops.local.prefill.CHUNK_TOKENS", 13)
    monkeypatch.setattr("model_ops.local.serving.batch.CHUNK_TOKENS", 13)
    monkeypatch.setattr("model_ops.local.packing._CPU_QUERIES", 5)
    monkeypatch.setattr("model_ops.local.logprobs._ROWS_AT_ONCE", 3)


def test_chunks_change_no_token_and_no_log_probability(weights, small_chunks):
    jobs = [ask(weights, text, "a rule, " * 15) for text in ("One", "Two or three " * 6, "Four")]
    engine, reference = Scheduler(), hf.AutoModelForCausalLM.from_pretrained(weights.model)
    rows = [reply.sampled for reply in serve(engine, *jobs)]
    for row in rows:
        assert row.completion_ids == greedy(reference, row.prompt_ids, 8)
    row = Sampled(prompt_ids=rows[1].prompt_ids, completion_ids=list(range(40, 48)))
    logits = reference(torch.tensor([row.prompt_ids + row.completion_ids])).logits[0, -9:-1]
    expected = logits.log_softmax(-1)[range(8), row.completion_ids].tolist()
    (probed,) = serve(engine, Probe(weights=weights, row=row))
    assert probed.logprobs == pytest.approx(expected, abs=1e-3)


def test_no_pass_takes_a_long_prompt_whole(weights, small_chunks):
    engine, lengths = Scheduler(), []
    serve(engine, ask(weights, "Hi"))
    model = engine._loaded.served.model
    assert packing.is_packed(model) == (model.config.model_type[:6] not in ("gemma2", "qwen3_"))
    embedding = model.get_input_embeddings()
    embedding.register_forward_hook(lambda _, inputs, __: lengths.append(inputs[0].numel()))
    serve(engine, ask(weights, "word " * 200))
    assert sum(lengths) > 200 and max(lengths) <= 13


def test_training_gives_the_log_probabilities_that_are_served(weights, small_chunks, train_adapter):
    rows = [Sampled(prompt_ids=list(range(10, n)), completion_ids=[n, 7, 2]) for n in (40, 57)]
    adapter, trained = train_adapter(rows, weights)
    (served,) = serve(Scheduler(), Probe(weights=adapter, row=rows[0]))
    assert trained.losses[-1] < trained.losses[0]
    assert served.logprobs == pytest.approx(trained.logprobs, abs=1e-3)


@pytest.mark.parametrize("device", ["cpu", "meta"])  # The second is cut as on a GPU.
def test_masks_grow_with_a_rows_length_and_not_with_its_square(device):
    def mask_bytes(length):
        (block,) = packing.pack_rows([[7] * length], 0, torch.device(device))["layout"].blocks
        masks = [part.mask for part in block.parts(None, 4, torch.bfloat16)]
        storages = {mask.untyped_storage()._cdata: mask.untyped_storage() for mask in masks}
        assert all(mask.device.type == device for mask in masks)
        return block.distance.nbytes + sum(storage.nbytes() for storage in storages.values())

    assert mask_bytes(32_768) == 4 * mask_bytes(8192) < 0.5e9


def test_the_pool_fits_the_free_memory_and_grows_only_for_a_request_that_needs_it(
    tiny, monkeypatch
):
    model = ServedModel(tiny.model).model
    per_token = 2 * 2 * 2 * 8 * 4  # keys and values, layers, heads, their width, bytes
    monkeypatch.setattr(batching, "_POOL_BYTES", 0)
    monkeypatch.setattr(batching, "free_and_total", lambda device: (160 * per_token, 0))
    batch, chat = batching.Batch(model), ChatFormat(tiny.model, model)
    reference = hf.AutoModelForCausalLM.from_pretrained(tiny.model)

    def slots_after(text, max_tokens):
        sequence = Sequence(ask(tiny, text, max_tokens=max_tokens).request, chat, 256)
        assert batch.admit(sequence)
        while not batch.step():
            pass
        assert sequence.completion == greedy(reference, sequence.prompt, max_tokens)
        return batch._pool.nbytes // per_token

    assert slots_after("Hi", 4) <= 80
    assert 130 < slots_after("word " * 90, 30) < 200
