"""Adapts OpenAI's embeddings API."""

import base64
import struct

from evaluators.runtime.chat_api import ChatApi, Json


def _as_base64(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


class EmbeddingsApi(ChatApi):
    path = "/embeddings"
    kind = "embeddings"

    def reply(self, body: Json, completion: Json) -> Json:
        vectors, tokens = completion["vectors"], completion["tokens"]
        if body.get("encoding_format") == "base64":
            vectors = map(_as_base64, vectors)
        rows = [
            {"object": "embedding", "index": index, "embedding": vector}
            for index, vector in enumerate(vectors)
        ]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "model": body["model"], "data": rows, "usage": usage}
