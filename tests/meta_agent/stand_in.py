"""A search whose episodes are played by a function, so that hundreds cost next to nothing."""

import re
import threading
import time

from archive.episodes import Episode, ModelCall
from archive.records import Harness
from harness_gen.proposal import Proposal
from meta_agent.loop.search_loop import SearchLoop
from tests.rig import Rig, tickets

SEED = "KNOWS = [\n    'card',\n]\nTOKENS = 100\ndef run(task, client, tools): ...\n"


def knowing(topic, source=SEED):
    return source.replace("]\n", f"    {topic!r},\n]\n")


def costing(tokens, source=SEED):
    return re.sub(r"TOKENS = \d+", f"TOKENS = {tokens}", source)


class Player:
    """A harness solves the tasks whose topic or number its code quotes."""

    def __init__(self, seconds=0.0):
        self.played, self.most_at_once = [], 0
        self._seconds, self._running, self._lock = seconds, 0, threading.Lock()

    def play(self, job):
        with self._lock:
            self.played.append(job)
            self._running += 1
            self.most_at_once = max(self.most_at_once, self._running)
        time.sleep(self._seconds)
        with self._lock:
            self._running -= 1
        source, words = job.harness.files["harness.py"], job.task.prompt.split()
        solved = any(repr(word) in source for word in words[1:])
        answer = job.task.answer if solved else f"no idea about {job.task.prompt}"
        call = ModelCall(
            request={"messages": [{"role": "user", "content": job.task.prompt}], "temperature": 0},
            text=answer,
            prompt_tokens=int(re.search(r"TOKENS = (\d+)", source)[1]),
        )
        place = {name: getattr(job, name) for name in ("id", "pairing", "split", "repeat")}
        result = {"outcome": "answered", "answer": answer, "score": solved, "steps": [call]}
        return Episode(**place, task=job.task.id, **result)


class Edits:
    """Makes each of these edits once, in the order of the attempts, and then changes nothing."""

    tries, writes_code, metered = 1, True, True

    def __init__(self, *edits, together=1):
        self.edits, self.briefs = edits, []
        self._together = threading.Barrier(together)

    def propose(self, assignment):
        self.briefs.append(assignment.brief)
        source, number = assignment.brief.parent.files["harness.py"], assignment.attempt.number
        if number <= self._together.parties:
            self._together.wait(20)
        if number <= len(self.edits):
            source = self.edits[number - 1](source)
        return Proposal(Harness(files={"harness.py": source}), "A guess.")


def learning(topic):
    return lambda source: knowing(topic, source)


def make_search(folder, proposer, caps=None, seconds=0.0, seed=SEED, dev=36, train=24, **fields):
    """Return the rig and its search. A `proposer` that is a function is given the rig."""
    rig = Rig(folder, None, train=tickets(train, "TRAIN"), caps=caps or {"episodes": 2000})
    rig.runner.player = Player(seconds)
    fields = {
        "operators": ["mutate"],
        "proposer": proposer(rig) if callable(proposer) else proposer,
    } | fields
    search = rig.search(tickets(dev, "HELDOUT"), **fields)
    search.add_seeds({"seed": Harness(files={"harness.py": seed})}, "hosted")
    return rig, search


def searched(*arguments, **fields):
    rig, search = make_search(*arguments, **fields)
    SearchLoop(search).run()
    return rig, rig.store.attempts.all()
