"""Writes SmolLM2 or dense Granite 4 in llama.cpp's format, whose packages have no converter.

It needs the `gguf` package.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def _describe_model(writer: Any, config: Any, is_granite: bool) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if is_granite:
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)


def _describe_tokenizer(writer: Any, model: Path, size: int, is_granite: bool) -> None:
    from gguf import TokenType
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    merges = json.loads((model / "tokenizer.json").read_text(encoding="utf-8"))["model"]["merges"]
    kinds = [TokenType.NORMAL] * size
    for number, token in tokenizer.added_tokens_decoder.items():
        kinds[number] = TokenType.CONTROL if token.special else TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx" if is_granite else "smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(size))))
    writer.add_token_types(kinds)
    writer.add_token_merges([one if isinstance(one, str) else " ".join(one) for one in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def _llama_tensors(model: Path, config: Any) -> Iterator[tuple[str, Any]]:
    """Yield the weights under Llama's names, laid out as llama.cpp expects."""
    from safetensors.torch import load_file

    head_width = config.hidden_size // config.num_attention_heads
    for name, tensor in load_file(model / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:  # It rotates neighbours, and not halves.
            halves = tensor.reshape(-1, 2, head_width // 2, config.hidden_size)
            yield name, halves.transpose(1, 2).reshape(tensor.shape)
        elif "shared_mlp.input_linear" in name:
            for part, half in zip(("gate_proj", "up_proj"), tensor.chunk(2), strict=True):
                yield name.replace("shared_mlp.input_linear", f"mlp.{part}"), half
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor


def write_gguf(model: Path, out: Path) -> Path:
    """Write the model in this folder as one file, in fp32."""
    import gguf
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(model)
    is_granite = config.model_type.startswith("granite")
    writer = gguf.GGUFWriter(out, "granite" if is_granite else "llama")
    _describe_model(writer, config, is_granite)
    _describe_tokenizer(writer, model, config.vocab_size, is_granite)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in _llama_tensors(model, config):
        writer.add_tensor(names.get_name(name, (".weight",)), tensor.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out
