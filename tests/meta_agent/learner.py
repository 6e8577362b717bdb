"""A stand-in for a local model and its trainer, whose tokens are the bytes of its text."""

import json

from archive.episodes import Sampled
from archive.records import Checkpoint, Harness, Pairing, Training, content_id
from meta_agent.operators.table import build_operators
from meta_agent.training.settings import SamplingSettings
from model_ops.checkpoints.facts import ModelFacts


def tokens(messages, text):
    return Sampled(prompt_ids=[*json.dumps(messages).encode()], completion_ids=[*text.encode()])


def as_text(row):
    return json.loads(bytes(row.prompt_ids)), bytes(row.completion_ids).decode()


class Learner:
    """It keeps the rows that each checkpoint was trained on, as messages and a reply."""

    def __init__(self, rig, reply):
        """`reply` takes the messages, and the rows that the checkpoint has been trained on."""
        self.rig, self.rows, self.rounds = rig, {"hosted": []}, []
        plain = rig.provider.complete

        def complete(checkpoint, request, timeout_s):
            text = reply(request.messages, self.rows[checkpoint])
            sampled = tokens(request.messages, text)
            return plain(checkpoint, request, timeout_s).changed(text=text, sampled=sampled)

        rig.provider.complete = complete

    def tokenise(self, call):
        return tokens(call.request["messages"], call.text)

    def made(self, rows, **fields):
        checkpoint = Checkpoint(id=content_id(len(self.rows)), **fields)
        self.rows[checkpoint.id] = rows
        self.rig.store.checkpoints.put(checkpoint.id, checkpoint)
        return checkpoint

    def train(self, parent, rows, loss, settings, **_):
        self.rounds.append([(source.source, *as_text(row)) for source, row in rows])
        training = Training(rows=[source for source, _ in rows], losses=[1.0])
        known = self.rows[parent] + [as_text(row) for _, row in rows]
        return self.made(known, kind="adapter", parents=[parent], training=training)

    def merge(self, parents, recipe):
        known = [row for parent in parents for row in self.rows[parent]]
        return self.made(known, kind="merge", parents=parents, recipe=recipe)

    def keep_only(self, wanted):
        pass

    def adds_adapters(self, parents):
        return False

    def search(self, dev=(), **fields):
        sampling = SamplingSettings(**fields.pop("sft", {}))
        usual = {"checkpoints": self, "sampling": sampling, "shows_labels": True}
        return self.rig.search(dev, policy=ModelFacts("learner", hosted=False), **usual | fields)

    def one_round(self, harness, dev_score=0.5, **fields):
        """Return the rows of one round of SFT under the harness: source, messages and reply."""
        search, store = self.search(**fields), self.rig.store
        harness = (
            harness if isinstance(harness, Harness) else Harness(files={"harness.py": harness})
        )
        pairing = Pairing(harness=store.add_harness(harness), checkpoint="hosted")
        seed = store.next_attempt(
            operator="seed", pairing=pairing, dev_score=dev_score, complete=True, outcome="scored"
        )
        attempt = store.next_attempt(operator="sft", parents=[seed.id])
        with self.rig.ledger.account(attempt.id):
            build_operators(search)["sft"].apply(attempt, [])
        return self.rounds[-1]
