"""What the training worker says that it can do with a model."""

import pytest
import transformers as hf

from model_ops.jobs import Inspect
from model_ops.local.training.support import inspect

SMALL = {
    "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 32,
    "num_attention_heads": 2, "num_key_value_heads": 2, "tie_word_embeddings": True,
}  # fmt: skip
DENSE = {
    "num_local_experts": 0, "num_experts_per_tok": 0, "layer_types": ["attention"],
    "mamba_n_heads": 2,
}  # fmt: skip


@pytest.mark.parametrize(
    ("architecture", "variant", "known"), [("llama", {}, True), ("granitemoehybrid", DENSE, False)]
)
def test_mergekit_is_used_only_if_the_tensors_that_it_wants_exist(
    tmp_path, architecture, variant, known
):
    config = hf.AutoConfig.for_model(architecture, **SMALL, **variant)
    hf.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    support = inspect(Inspect(model=tmp_path))
    assert (support.untrainable, support.known_to_mergekit) == (None, known)
