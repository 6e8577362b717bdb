"""A server with the routes and fields that vLLM and SGLang document, over the local engine."""

import threading
from pathlib import Path

from flask import Flask, request
from werkzeug.serving import make_server

from model_ops.checkpoints.model_files import folder_id
from model_ops.jobs import ChatRequest, Generate, Probe
from model_ops.local.serving.scheduler import Scheduler
from tests.model_ops.serving import serve


class LikeVllm:
    def __init__(self, base, make="vllm"):
        self.base, self.make, self.adapters, self.ignores_adapters = base, make, {}, False
        self._engine, app, prefix = Scheduler(), Flask(__name__), "" if make == "sglang" else "/v1"
        self.keys, self.failure = set(), None
        app.before_request(self._note_key)
        app.get("/v1/models")(self._models)
        app.post("/v1/chat/completions")(self._chat)
        app.post(f"{prefix}/load_lora_adapter")(self._load)
        app.post(f"{prefix}/unload_lora_adapter")(self._unload)
        self._server = make_server("127.0.0.1", 0, app)
        self.url = f"http://127.0.0.1:{self._server.port}/v1"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _note_key(self):
        self.keys.add(request.headers.get("authorization"))

    def _models(self):
        loras = [{"id": name, "parent": "the/base"} for name in self.adapters]
        return {"data": [*loras, {"id": "the/base", "parent": None, "owned_by": self.make}]}

    def _load(self):
        name, folder = request.json["lora_name"], Path(request.json["lora_path"])
        if name in self.adapters:
            return {
                "error": {"message": f"The lora adapter '{name}' has already been loaded."}
            }, 400
        self.adapters[name] = self.base.changed(id=folder_id(folder), adapter=folder)
        return "Success"

    def _unload(self):
        del self.adapters[request.json["lora_name"]]
        return "Success"

    def _chat(self):
        if self.failure:
            return self.failure
        body, prefix = request.json, "the/base:" if self.make == "sglang" else ""
        known = {prefix + name: w for name, w in self.adapters.items()} | {"the/base": self.base}
        if body["model"] not in known:
            return {"error": {"message": f"The model `{body['model']}` does not exist."}}, 404
        weights = self.base if self.ignores_adapters else known[body["model"]]
        body |= {"structured_outputs": {"regex": body["regex"]}} if "regex" in body else {}
        (reply,) = serve(self._engine, Generate(weights=weights, request=ChatRequest(**body)))
        (probed,) = serve(self._engine, Probe(weights=weights, row=(row := reply.sampled)))
        scored = [{"token": "", "logprob": p, "top_logprobs": []} for p in probed.logprobs]
        choice = {
            "index": 0,
            "finish_reason": reply.finish_reason,
            "message": {"role": "assistant", "content": reply.text},
            "logprobs": {"content": scored} if body.get("logprobs") else None,
            "token_ids": row.completion_ids if body.get("return_token_ids") else None,
        }
        usage = {"prompt_tokens": len(row.prompt_ids), "completion_tokens": len(row.completion_ids)}
        ids = row.prompt_ids if body.get("return_token_ids") else None
        return {"id": "x", "choices": [choice], "usage": usage, "prompt_token_ids": ids}
