"""Connects a campaign's pinned models, judge, simulator, MCP server, teacher and task writer."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from archive.records import EnvironmentKind
from coevo.running.gateways import Connector
from coevo.settings.campaign import Campaign
from coevo.settings.sections import HelperSettings
from evaluators.environments.simulated import Simulator
from evaluators.episodes.model_calls import PinnedModel
from evaluators.scoring.judge import Judge
from evaluators.suite import StandIn, Suite
from meta_agent.training.task_writer import TaskWriter
from meta_agent.training.teacher import Teacher
from model_ops.gateway.gateway import Gateway
from model_ops.gateway.providers import EmbeddingProvider, HostedProvider
from model_ops.process.worker import Worker

_TIMEOUT_S = 300
# The default max_tokens for a small model, and for any other, which may reason first.
_TOKENS = {
    "judge": (400, 2048),
    "simulator": (1024, 2048),
    "flywheel": (1024, 8192),
    "teacher": (512, 4096),
}


@dataclass(frozen=True)
class Services:
    """Holds the models and servers that a campaign uses besides its policy and proposer."""

    suite: Suite  # with its judge, its simulator and its server
    gateways: list[tuple[HelperSettings, Gateway]]
    writer: TaskWriter | None
    teacher: Teacher | None
    pinned_gateways: dict[str, list[Gateway]]  # for chat and for embeddings

    @property
    def pinned(self) -> dict[str, PinnedModel]:
        return {name: PinnedModel(*pair) for name, pair in self.pinned_gateways.items()}


def _pinned_gateways(campaign: Campaign, connector: Connector) -> dict[str, list[Gateway]]:
    return {
        name: [
            connector.hosted(f"models.{name}", settings.model, settings, _TIMEOUT_S, kind)[1]
            for kind in (HostedProvider, EmbeddingProvider)
        ]
        for name, settings in campaign.models.items()
    }


def start_services(
    stack: ExitStack,
    campaign: Campaign,
    suite: Suite,
    connector: Connector,
    worker: Worker,
    log: Path,
) -> Services:
    gateways: list[tuple[HelperSettings, Gateway]] = []

    def model(section: str) -> tuple[str, Gateway, int]:
        settings = getattr(campaign, section)
        if settings.model:
            facts, gateway = connector.hosted(section, settings.model, settings, _TIMEOUT_S)
        else:
            facts, gateway = connector.local(settings.name, worker)
        gateways.append((settings, gateway))
        short, long = _TOKENS[section]
        is_brief = facts.is_small and not facts.thinks
        usual = short if is_brief or (connector.predates_thinking and not facts.hosted) else long
        return settings.name, gateway, settings.max_tokens or usual

    if campaign.judge:
        name, gateway, max_tokens = model("judge")
        judge = Judge(name, gateway, campaign.judge.rubric, max_tokens)
        suite = suite.changed(judge=judge, scoring=judge.scoring)
    stand_ins: dict[EnvironmentKind, StandIn] = {}
    if campaign.simulator:
        stand_ins["simulated"] = Simulator(*model("simulator"), suite)
    if mcp := campaign.mcp:
        from evaluators.environments.real import McpServers

        names = {"reset": mcp.reset, "check": mcp.check}
        servers = McpServers(
            mcp.server(), names, mcp.processes, mcp.timeout_s, log, connector.cancel.check
        )
        stand_ins["real"] = stack.enter_context(closing(servers))
    writer = None
    if campaign.flywheel.name and "flywheel" in campaign.search.operators:
        writer = TaskWriter(*model("flywheel"), suite.instruction, suite.scoring)
    teacher = None
    if campaign.teacher and "teacher" in (campaign.sft.sources or ["teacher"]):
        teacher = Teacher(*model("teacher"))
    pinned = _pinned_gateways(campaign, connector)
    return Services(suite.changed(stand_ins=stand_ins), gateways, writer, teacher, pinned)
