"""Two-layer models with random weights and the real small model's tokenizer."""

from model_ops.checkpoints.hub import fetch_model
from model_ops.checkpoints.model_files import folder_id
from model_ops.jobs import Weights
from tests.rig import SMALL_MODEL

_TEXT = {
    "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 8,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256,
    "vocab_size": 49152, "initializer_range": 0.2, "bos_token_id": 1, "eos_token_id": 2,
    "pad_token_id": 2, "tie_word_embeddings": True,
}  # fmt: skip
_HYBRID = {
    "layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 8,
    "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4,
    "head_dim": 32,
}  # fmt: skip
_VISION = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 2,
    "out_hidden_size": 32,
}
_WINDOWS = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 8}
ARCHITECTURES = {
    "llama": _TEXT,
    "qwen3": _TEXT,
    # As it is published: with a vision tower, and the text half under another prefix.
    "qwen3_5": {
        "text_config": _TEXT | _HYBRID,
        "vision_config": _VISION,
        "tie_word_embeddings": True,
    },
    "gemma2": _TEXT | _WINDOWS,
    "gemma3_text": _TEXT | _WINDOWS,
}


def tiny_model(folder, architecture="llama", seed=0):
    import torch
    import transformers as hf

    config = hf.AutoConfig.for_model(architecture, **ARCHITECTURES[architecture])
    whole = hf.AutoModelForImageTextToText if architecture == "qwen3_5" else hf.AutoModelForCausalLM
    torch.manual_seed(seed)
    whole.from_config(config, dtype=torch.float32).save_pretrained(folder)
    hf.AutoTokenizer.from_pretrained(fetch_model(SMALL_MODEL)).save_pretrained(folder)
    return Weights(id=folder_id(folder), model=folder)
