"""Describes what each attempt changed, and recalls the past attempts that resemble a text."""

import difflib
from dataclasses import dataclass
from itertools import islice

from archive.records import Attempt, Design, Harness, Note, OperatorName, Pairing
from archive.store import Store
from archive.vectors import Embed, TextIndex


def file_diffs(before: Harness, after: Harness) -> dict[str, list[str]]:
    """Return the lines of a unified diff for each file that differs."""
    diffs = {}
    for name in sorted(before.files.keys() | after.files.keys(), key=lambda n: ("/" in n, n)):
        old, new = (harness.files.get(name, "").splitlines() for harness in (before, after))
        if lines := list(difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="")):
            diffs[name] = lines
    return diffs


def harness_diff(before: Harness, after: Harness) -> str:
    return "\n".join(line for lines in file_diffs(before, after).values() for line in lines)


def design_of(store: Store, attempt: Attempt) -> Design:
    if attempt.pairing is None or not attempt.parents:
        return Design(attempt=attempt, diff="")
    before = store.harnesses[store.attempts[attempt.parents[0]].child.harness]
    return Design(
        attempt=attempt, diff=harness_diff(before, store.harnesses[attempt.child.harness])
    )


def design_text(design: Design) -> str:
    """Return a design's text for the index.

    An embedder reads only the start of a text, so unchanged lines are left out.
    """
    changed = [line for line in design.diff.splitlines() if line[:1] in ("+", "-")]
    added_first = sorted(changed, key=lambda line: line[0] != "+")
    code = [" ".join(line.split()) for line in added_first if not line.startswith(("+++", "---"))]
    return "\n".join([design.attempt.hypothesis, *code])[:2000]


# A hypothesis gives the reason for a step, and a diff shows only code. Neither says in the field's
# words what these operators do.
_ACTIONS: dict[OperatorName, str] = {
    "seed": "The seed agent that the search started from.",
    "sft": "Trained the model's weights by supervised fine-tuning (SFT), as a LoRA or in full.",
    "adapt": "Edited the harness, and trained the model's weights by supervised fine-tuning (SFT).",
    "rl": "Trained the model's weights by reinforcement learning (RL, GRPO).",
    "merge": "Merged the weights of several checkpoints into one model.",
    "select": "Selected another checkpoint, and swapped its weights in under this harness.",
    "crossover": "Combined the code of two harnesses by crossover.",
    "join": "Joined several winning edits into one harness.",
    "flywheel": "Generated new synthetic training tasks with the data flywheel.",
}


def _action_notes(store: Store) -> list[Note]:
    """Say what kind of step each finished attempt took. That follows from its record."""
    attempts = [design.attempt for design in store.inherited_designs.all()] + store.attempts.all()
    return [
        Note(attempt=attempt.id, kind="action", text=_ACTIONS[attempt.operator])
        for attempt in attempts
        if attempt.operator in _ACTIONS
        and attempt.outcome != "unfinished"
        and (attempt.pairing or attempt.outcome == "made_tasks")
    ]


def notes_of(store: Store) -> list[Note]:
    """Return every text that a search can match."""
    return store.notes.all() + _action_notes(store)


_LATEST_OF_A_KIND = 3  # Steps of one kind are all equally similar, and would crowd out the rest.
_NEARLY_THE_SAME = 0.95  # cosine similarity


@dataclass(frozen=True)
class Recalled:
    """Holds a past attempt that resembles a query, with its diff."""

    attempt: Attempt
    diff: str
    similarity: float


class DesignIndex:
    """Searches past attempts by what they did, or by the failures that they set out to fix."""

    def __init__(self, store: Store, embed: Embed) -> None:
        self._store, self._embed = store, embed
        self._notes = store.notes.all()
        self._diffs: dict[tuple[str, Pairing | None], str] = {}
        self._index = TextIndex(embed, [note.text for note in self._notes])

    def add(self, note: Note) -> None:
        key = f"{note.attempt}/{note.kind}"
        if self._store.notes.get(key) is None:
            self._index.add([note.text])
            self._notes.append(note)
            self._store.notes.put(key, note)

    def recalled(self, attempt: str, similarity: float) -> Recalled:
        if inherited := self._store.inherited_designs.get(attempt):
            return Recalled(inherited.attempt, inherited.diff, similarity)
        own = self._store.attempts[attempt]
        if (key := (attempt, own.pairing)) not in self._diffs:
            self._diffs[key] = design_of(self._store, own).diff
        return Recalled(own, self._diffs[key], similarity)

    def recall(self, query: str, k: int) -> list[Recalled]:
        """Return up to k finished attempts whose design or diagnosis is similar, closest first."""
        similarities: dict[str, float] = {}
        # Each attempt has up to two notes, and those under way may have one already.
        for row, similarity in self._index.nearest(query, 3 * k):
            similarities.setdefault(self._notes[row].attempt, similarity)
        recalled = (self.recalled(*item) for item in similarities.items())
        return list(
            islice((match for match in recalled if match.attempt.outcome != "unfinished"), k)
        )

    def search(self, query: str, k: int) -> list[Recalled]:
        """Like `recall`, but also match the kind of step, such as fine-tuning or merging."""
        texts, actions = list(_ACTIONS.values()), _action_notes(self._store)
        similarities = {match.attempt.id: match.similarity for match in self.recall(query, k)}
        for row, similarity in TextIndex(self._embed, texts).nearest(query, len(texts)):
            steps = [note.attempt for note in actions if note.text == texts[row]]
            for key in steps[-_LATEST_OF_A_KIND:]:
                similarities[key] = max(similarity, similarities.get(key, similarity))
        closest = sorted(similarities.items(), key=lambda item: -item[1])[:k]
        return [self.recalled(*item) for item in closest]

    def lookalike(self, design: str, besides: str) -> str | None:
        """Return the id of another attempt with nearly the same design, if there is one."""
        for row, similarity in self._index.nearest(design, 2):
            note = self._notes[row]
            if similarity >= _NEARLY_THE_SAME and note.kind == "design" and note.attempt != besides:
                return note.attempt
        return None
