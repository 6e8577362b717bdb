import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from model_ops.jobs import ChatRequest, Generate


class Caller:
    def __init__(self, job):
        self.job, self.result = job, None

    def answer(self, reply):
        self.result = reply

    fail = answer


def ask(weights, text, system="Be brief.", **fields):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    request = ChatRequest(messages=messages, **{"max_tokens": 8, **fields})
    return Generate(weights=weights, request=request)


def serve(engine, *jobs):
    """Submit the jobs together, and return each one's reply or error."""
    callers = [Caller(job) for job in jobs]
    for caller in callers:
        engine.submit(caller)
    while engine.busy:
        engine.step()
    return [caller.result for caller in callers]


def greedy(model, prompt, count):
    tokens = torch.tensor([prompt])
    output = model.generate(
        tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=count, do_sample=False
    )
    return output[0, len(prompt) :].tolist()


def folded(weights):
    model = AutoModelForCausalLM.from_pretrained(weights.model)
    if weights.adapter:
        model = PeftModel.from_pretrained(model, weights.adapter).merge_and_unload()
    return model
