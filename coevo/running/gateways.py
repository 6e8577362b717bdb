"""Opens the gateways to a campaign's hosted models, and to local ones that are never trained."""

from collections.abc import Callable
from dataclasses import dataclass

from archive.concurrency import CancelToken
from archive.errors import InputError
from archive.ledger import Ledger
from coevo.settings.hosting import HostSettings
from model_ops.checkpoints.facts import ModelFacts, local_facts
from model_ops.checkpoints.hub import PinnedModels
from model_ops.checkpoints.model_files import folder_id
from model_ops.gateway.gateway import Gateway, Timeouts
from model_ops.gateway.prices import Price
from model_ops.gateway.providers import HostedProvider, LocalProvider
from model_ops.jobs import Weights
from model_ops.process.worker import Worker


@dataclass(frozen=True)
class Connector:
    """Holds what every model of a run shares: the ledger, the cancel token and the display."""

    ledger: Ledger
    cancel: CancelToken
    models: PinnedModels
    say: Callable[[str], None]
    predates_thinking: bool = False  # If so, a local judge must go on behaving as it did.

    def hosted(
        self,
        section: str,
        model: str,
        settings: HostSettings,
        default_timeout_s: float,
        kind: type[HostedProvider] = HostedProvider,
    ) -> tuple[ModelFacts, Gateway]:
        given = settings.usd_per_million_tokens
        price = Price(given[0] / 1e6, given[1] / 1e6) if given else None
        provider = kind(
            model,
            settings.api_base,
            price,
            settings.named_key(section),
            api_version=settings.api_version,
            base_model=settings.base_model,
            headers=settings.header_values(section),
        )
        if "usd" in self.ledger.caps and provider.price is None:
            raise InputError(
                f'budget.usd cannot be enforced: the price of "{model}" is not known. Set '
                f"{section}.usd_per_million_tokens = [INPUT, OUTPUT], or use another kind of "
                f"budget. For a deployment of a known model, set {section}.base_model."
            )
        timeouts = Timeouts(settings.timeout_s or default_timeout_s, 60 * settings.outage_minutes)
        name = f"{section} {model}"
        gateway = Gateway(provider, self.ledger, self.cancel, timeouts, self.say, name=name)
        return provider.facts, gateway

    def local(self, checkpoint: str, server: Worker) -> tuple[ModelFacts, Gateway]:
        folder = self.models.fetch(checkpoint)
        weights = Weights(id=folder_id(folder), model=folder)
        if self.predates_thinking:
            weights = weights.changed(template_mode="template_default")
        gateway = Gateway(LocalProvider(server, lambda _: weights), self.ledger, self.cancel)
        return local_facts(checkpoint, folder), gateway
