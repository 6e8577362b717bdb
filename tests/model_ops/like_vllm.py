"""A server with the routes and fields that vLLM and SGLang document, over the local engine."""

import json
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
        self.keys, self.failure, self.bodies = set(), None, []
        self.changes_text = False  # as a server's parsers do, so that only its ids show the reply
        self.target_modules = None  # as SGLang's --lora-target-modules; None is all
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
        layers = json.loads((folder / "adapter_config.json").read_text())["target_modules"]
        if self.target_modules and not self.target_modules.issuperset(layers):
            message = f"LoRA adapter {name} is incompatible with the current LoRA memory pool."
            return {"success": False, "error_message": message}, 400
        self.adapters[name] = self.base.changed(id=folder_id(folder), adapter=folder)
        return "Success"

    def _unload(self):
        del self.adapters[request.json["lora_name"]]
        return "Success"

    def _chat(self):
        self.bodies.append(dict(request.json))
        if self.failure:
            return self.failure
        body, prefix = request.json, "the/base:" if self.make == "sglang" else ""
        known = {prefix + name: w for name, w in self.adapters.items()} | {"the/base": self.base}
        if body["model"] not in known and self.make == "sglang":
            message = f"Got LoRA adapter that has never been loaded: {body['model']}"
            return {"object": "error", "message": message, "code": 400}, 400
        if body["model"] not in known:
            return {"error": {"message": f"The model `{body['model']}` does not exist."}}, 404
        weights = self.base if self.ignores_adapters else known[body["model"]]
        body |= {"structured_outputs": {"regex": body["regex"]}} if "regex" in body else {}
        # A real server gives the template only what the request says.
        weights = weights.changed(template_mode="template_default")
        body["extra_body"] = {"chat_template_kwargs": body.get("chat_template_kwargs")}
        (reply,) = serve(self._engine, Generate(weights=weights, request=ChatRequest(**body)))
        (probed,) = serve(self._engine, Probe(weights=weights, row=(row := reply.sampled)))
        text = reply.text.removeprefix("<think>")  # Only the local engine adds that tag.
        scored = [{"token": "", "logprob": p, "top_logprobs": []} for p in probed.logprobs]
        choice = {
            "index": 0,
            "finish_reason": reply.finish_reason,
            "message": {"role": "assistant", "content": "A" if self.changes_text else text},
            "logprobs": {"content": scored} if body.get("logprobs") else None,
        }
        usage = {"prompt_tokens": len(row.prompt_ids), "completion_tokens": len(row.completion_ids)}
        whole = {"id": "x", "choices": [choice], "usage": usage}
        if body.get("return_token_ids") and self.make == "sglang":
            choice |= {"prompt_token_ids": row.prompt_ids, "response_token_ids": row.completion_ids}
        elif body.get("return_token_ids"):
            choice["token_ids"], whole["prompt_token_ids"] = row.completion_ids, row.prompt_ids
        return whole
