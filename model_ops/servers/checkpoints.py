"""Checks that a server really serves a checkpoint, before any episode is scored on it."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np

from archive.concurrency import CancelToken
from archive.episodes import Sampled
from archive.errors import AttemptFailed, InputError
from archive.ledger import Ledger
from archive.store import Store
from model_ops.checkpoints.manager import Checkpoints
from model_ops.gateway.gateway import Gateway, Outage, Timeouts
from model_ops.jobs import (
    ChatRequest,
    Done,
    Probe,
    Probed,
    RequestRefused,
    Tokenise,
    Unload,
    Weights,
)
from model_ops.process.worker import Worker
from model_ops.servers.endpoint import Server
from model_ops.servers.provider import ServedProvider
from model_ops.templates.chat_template import TEMPLATE_FILE, read_template, with_fixed_date

_TOKENS = (40, 4)  # A short reply is likelier to be re-tokenised exactly as it was generated.
_TOPICS = ("a harbour at dawn", "how a bicycle works", "the number seven", "a lost letter")
_FIRST_ROUND = 6  # recent requests that are used in the first round of checks
_ANOTHER_MODEL = 0.25  # nats per token; a reply further off than this is from another model


class ServedCheckpoints(Checkpoints):
    """Verifies each checkpoint on the server before it is scored.

    A server can load an adapter without complaint and still serve the base model. So its replies
    are scored here under the checkpoint's own weights, and under those that it might be serving
    instead.
    """

    def __init__(
        self,
        store: Store,
        ledger: Ledger,
        cancel: CancelToken,
        run: Path,
        base: Weights,
        server: Worker,
        builder: Worker,
        *,
        host: Server,
        timeouts: Timeouts,
        say: Callable[[str], None],
    ) -> None:
        super().__init__(store, ledger, cancel, run, base, server, builder)
        self._host, self._verified = host, set[str]()
        self._template_file, self._say = run.resolve() / TEMPLATE_FILE, say
        self._provider = ServedProvider(host, self._server, self.weights)
        self.gateway = Gateway(self._provider, ledger, cancel, timeouts, say, name="policy")

    def adds_adapters(self, parents: list[str]) -> bool:
        return self._host.adapters_only or super().adds_adapters(parents)

    def prepare(self, key: str) -> None:
        weights = self.restored(key)
        if self._host.adapters_only and weights.model != self.base.model:
            raise AttemptFailed(
                "The checkpoint has full weights of its own, which a running server cannot load."
            )
        if key not in self._verified:
            self._server.call(Unload(), Done)
            self._host.endpoint(weights)
            self._verify(key)
            if self._host.adapters_only and not self._verified:
                self._compare_prompts(key)
            self._verified.add(key)
        self._host.endpoint(weights)

    def _compare_prompts(self, key: str) -> None:
        """Warn if the user's server builds another prompt than an export would."""
        request = ChatRequest(messages=[{"role": "user", "content": "Hello."}], max_tokens=1)
        try:
            served = self.gateway.complete(key, request).sampled
        except (RequestRefused, Outage) as error:
            raise AttemptFailed(f"The server's prompt could not be checked. {error}") from error
        job = Tokenise(
            model=self.base.model, request=request, text="", template_mode=self.base.template_mode
        )
        if served and served.prompt_ids != self._server.call(job, Sampled).prompt_ids:
            self._template_file.write_text(with_fixed_date(read_template(self.base.model)), "utf-8")
            warning = (
                "The server builds other prompts than coevo does for reference answers and "
                "exports, as happens if the chat template holds today's date. Restart it with "
                f"--chat-template {self._template_file}, which has a fixed date."
            )
            self._say(warning)
            self._store.warn(warning)

    def _probe(self, weights: Weights, row: Sampled) -> list[float]:
        self._host.vacate()  # Every build begins with a probe, and needs the memory.
        return super()._probe(weights, row)

    def _replies(self, key: str, asked: list[ChatRequest]) -> list[Sampled]:
        rows: list[Sampled] = []
        problem = "Their token counts do not fit the checkpoint's tokenizer and template."
        for original in asked:
            requests = (
                ChatRequest(messages=original.messages, tools=original.tools, max_tokens=n)
                for n in _TOKENS
            )
            replies = (self.gateway.complete(key, request).sampled for request in requests)
            try:
                rows += islice(filter(None, replies), 1)
            except (RequestRefused, Outage) as error:
                problem = str(error)
        if not rows:
            raise AttemptFailed(f"None of the server's replies could be checked. {problem}")
        return rows

    def _distances(self, key: str, rows: list[Sampled]) -> list[float]:
        """Return how far each reply is from these weights' greedy reply, in nats per token."""
        weights, distances = self.restored(key), []
        for row in rows:
            probed = self._server.call(Probe(weights=weights, row=row), Probed)
            regret = sum(probed.likeliest) - sum(probed.logprobs)
            misreported = abs(row.logprob - sum(probed.logprobs)) if row.logprob else 0.0
            distances.append((regret + misreported) / len(row.completion_ids))
        return distances

    def _verify(self, key: str) -> None:
        """Raise AttemptFailed unless the server's replies show that it serves this checkpoint.

        The campaign's own requests are included, since training changes their replies the most.
        """
        recent = list({str(r.messages): r for r in list(self._provider.recent)}.values())
        general = [
            ChatRequest(messages=[{"role": "user", "content": f"Write about {topic}."}])
            for topic in _TOPICS
        ]
        rounds = filter(None, [recent[-_FIRST_ROUND:] + general, recent[:-_FIRST_ROUND]])
        if not any(self._confirms(key, asked) for asked in rounds):
            raise AttemptFailed(
                f"The server may not be serving checkpoint {key}: it gave no reply that an "
                "ancestor would not. The weights may differ too little to tell."
            )

    def _confirms(self, key: str, asked: list[ChatRequest]) -> bool:
        """Return whether the replies confirm these weights. Raise if they show other weights."""
        rows, parents = self._replies(key, asked), self._store.checkpoints[key].parents
        self._host.vacate()
        suspects = [key, *sorted({self.base.id, *parents} - {key})]
        table = np.array([self._distances(suspect, rows) for suspect in suspects])
        self._server.call(Unload(), Done)
        # A reply that fits no checkpoint may only have been re-tokenised differently.
        fits = table.min(axis=0) < _ANOTHER_MODEL
        if not parents and fits.mean() < 0.5:
            raise InputError(
                "The server's replies are not those of policy.checkpoint. Start it on that model, "
                "with no quantisation or repetition penalty."
            )
        own, *others = table[:, fits].sum(axis=1)
        if parents and (fits.mean() < 0.5 or own > min(others)):
            raise AttemptFailed(
                f"The server does not seem to serve checkpoint {key}: its replies fit those "
                "weights badly, or worse than an ancestor's."
            )
        return all(own < other for other in others)
