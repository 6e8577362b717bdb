"""The local engine against transformers' `generate`, `transformers serve` and llama.cpp."""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from random import Random
from typing import Any

import coevo
from benchmarks.planted.running import print_row
from benchmarks.speed.other_servers import listening, llama_servers, transformers_serve
from model_ops.checkpoints.hub import fetch_model
from model_ops.checkpoints.model_files import folder_id
from model_ops.jobs import ChatRequest, Generate, Generated, Weights
from model_ops.process.worker import LocalWorker
from tests.rig import SMALL_MODEL

Answer = Callable[[ChatRequest], str]
_WORDS = ("the", "lamp", "door", "room", "turn", "open", "close", "blue", "small", "house", "warm")
_STRETCHES, _STRETCH = 3, 16


def shared_prefix(tokenizer: Any) -> list[list[ChatRequest]]:
    """32 requests of 200 shared, 24 own and 16 new tokens."""
    random = Random(0)
    system = {"role": "system", "content": " ".join(random.choices(_WORDS, k=192))}
    requests = [
        ChatRequest(
            messages=[system, {"role": "user", "content": f"{chr(65 + n % 26)} {own}"}],
            max_tokens=16,
        )
        for n in range(32)
        for own in [" ".join(random.choices(_WORDS, k=17))]
    ]
    lengths = {
        len(
            tokenizer.apply_chat_template(r.messages, add_generation_prompt=True, return_dict=False)
        )
        for r in requests
    }
    assert lengths == {224}, lengths
    return [requests]


def recorded(run: coevo.Run) -> list[list[ChatRequest]]:
    """Evenly spaced stretches of a run's distinct requests. So that all engines have the same work,
    they go to the base model, greedy and unconstrained, for as many tokens as were recorded."""
    pairings = {attempt.pairing: attempt.id for attempt in run.attempts() if attempt.dev_n}
    calls = {
        str(call.request["messages"]): call
        for attempt in pairings.values()
        for split in ("train", "dev")
        for episode in run.episodes(attempt, split)
        for call in episode.model_calls
        if not call.error
    }
    requests = [
        ChatRequest(messages=c.request["messages"], max_tokens=c.completion_tokens)
        for c in calls.values()
    ]
    starts = range(0, len(requests), -(-len(requests) // _STRETCHES))
    return [requests[start : start + _STRETCH] for start in starts]


def _generate(folder: Path, tokenizer: Any) -> Answer:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def answer(request: ChatRequest) -> str:
        inputs = tokenizer.apply_chat_template(
            request.messages, add_generation_prompt=True, return_tensors="pt"
        )
        output = model.generate(**inputs, max_new_tokens=request.max_tokens, do_sample=False)
        return tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    return answer


def _engines(folder: Path, tokenizer: Any, llama: Path | None) -> Iterator[tuple[str, Answer, int]]:
    """Each with how many requests it is sent at once."""
    yield "`generate`, one at a time", _generate(folder, tokenizer), 1
    weights = Weights(id=folder_id(folder), model=folder)
    with tempfile.TemporaryDirectory() as name:
        with closing(LocalWorker("model_ops.local.serving.server", Path(name, "log"))) as worker:
            yield (
                "coevo",
                lambda r: worker.call(Generate(weights=weights, request=r), Generated).text,
                48,
            )
        others = [("`transformers serve`", transformers_serve(folder))]
        for title, command in others + (
            list(llama_servers(llama, folder, Path(name))) if llama else []
        ):
            with listening(*command) as client:

                def answer(request: ChatRequest) -> str:
                    fields = request.model_dump(exclude_none=True) | {
                        "model": str(folder),
                        "temperature": 0,
                    }
                    return client.chat.completions.create(**fields).choices[0].message.content or ""

                yield title, answer, 48


def main() -> None:
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run of the demo")
    parser.add_argument(
        "--llama", type=Path, help="llama.cpp's bin folder. It needs `pip install gguf`."
    )
    arguments, folder = parser.parse_args(), fetch_model(SMALL_MODEL)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    workloads = [shared_prefix(tokenizer), recorded(coevo.open(arguments.run))]
    print_row(["engine", "shared prefix", "same replies", "recorded", "same replies"], heading=True)
    first: dict[int, tuple[float, list[str]]] = {}
    for title, answer, width in _engines(folder, tokenizer, arguments.llama):
        answer(ChatRequest(messages=[{"role": "user", "content": "Warm up."}], max_tokens=8))
        cells = [title]
        for number, stretches in enumerate(workloads):
            with ThreadPoolExecutor(width) as pool:
                start = time.perf_counter()
                texts = [
                    text.strip() for stretch in stretches for text in pool.map(answer, stretch)
                ]
                rate = len(texts) / (time.perf_counter() - start)
            plain, expected = first.setdefault(number, (rate, texts))
            same = sum(ours == theirs for ours, theirs in zip(texts, expected, strict=True))
            cells += [f"{rate:.2f}/s, {rate / plain:.1f}x", f"{same} of {len(texts)}"]
        print_row(cells)


if __name__ == "__main__":
    main()
