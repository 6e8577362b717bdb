"""Defines the jobs that the engine sends to its model workers, and their replies."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator

from archive.episodes import Sampled
from archive.records import MergeRecipe, Precision, Record, TrainingSettings

_TokenId = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]
# How a chat template is applied. With "template_default", it gets no switch for thinking and the
# messages are not fitted to it, which is how the runs of store format 1 were scored.
TemplateMode = Literal["thinking_off", "thinking_on", "template_default"]


class Weights(Record):
    """Says where a checkpoint's files are, and how to compute with them and prompt them."""

    id: str
    model: Path
    adapter: Path | None = None
    precision: Precision | None = None  # None is bf16 on a GPU that has it, and otherwise fp32.
    template_mode: TemplateMode = "thinking_off"


class Constraint(Record):
    """Limits a reply to one of some strings, or to a regular expression. The form is vLLM's."""

    choice: list[str] | None = Field(default=None, min_length=1)
    regex: str | None = None


class ChatRequest(Record, extra="ignore"):
    """Holds the fields of a chat completion that a harness may set.

    A request for embeddings has a user message for each text, so that it is budgeted, retried and
    cached like any other.
    """

    messages: list[dict[str, Any]] = Field(min_length=1)
    max_tokens: int | None = Field(default=None, gt=0)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
    stop: str | list[str] | None = None
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**63)
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None
    reasoning_effort: str | None = None
    verbosity: str | None = None
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    logit_bias: dict[_TokenId, Annotated[int | float, Field(ge=-100, le=100)]] | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = Field(default=None, ge=0, le=20)
    parallel_tool_calls: bool | None = None
    user: str | None = None
    structured_outputs: Constraint | None = None
    extra_body: dict[str, Any] | None = None  # fields that only some servers have

    def in_mode(self, mode: TemplateMode) -> "ChatRequest":
        """Return the request with its template mode, for the code that applies the template."""
        if mode == "thinking_off":  # A request that names no mode has this one.
            return self
        return self.changed(extra_body=(self.extra_body or {}) | {"template_mode": mode})


def stop_position(text: str, stop: str | list[str] | None) -> int | None:
    """Return where the first of a request's stop strings begins in the text, if any does."""
    stops = [stop] if isinstance(stop, str) else stop or []
    return min((text.index(stop) for stop in stops if stop and stop in text), default=None)


class RequestRefused(Exception):
    """Signals that the request is at fault, as with a prompt that overflows the context."""


class FieldRefused(RequestRefused):
    """Signals that the model's backend would ignore one of the request's fields."""

    def __init__(self, field: str) -> None:
        super().__init__(f"The model's backend cannot honour the field {field}.")
        self.field = field


def check_local_fields(request: ChatRequest) -> None:
    """Raise FieldRefused if the request has a field that coevo's own engine does not apply."""
    usual = {"reasoning_effort": "none", "verbosity": "medium"}
    fields = [name for name, idle in usual.items() if getattr(request, name) not in (None, idle)]
    applied = ("top_k", "min_p", "repetition_penalty", "chat_template_kwargs")
    fields += [name for name in request.extra_body or {} if name not in (*applied, "template_mode")]
    if fields:
        raise FieldRefused(fields[0])


class Generate(Record):
    weights: Weights
    request: ChatRequest

    @field_validator("request")
    @classmethod
    def _in_the_weights_mode(cls, request: ChatRequest, info: ValidationInfo) -> ChatRequest:
        """Carry the mode in the request, so that a cached reply is reused only in the same mode."""
        weights = info.data.get("weights")
        return request.in_mode(weights.template_mode) if weights else request


class Generated(Record):
    text: str
    tool_calls: list[dict[str, Any]]
    finish_reason: Literal["stop", "length", "tool_calls"]
    sampled: Sampled
    served_by: str
    compute_s: float
    logprobs: list[dict[str, Any]] | None = None


class Probe(Record):
    """Asks for the log-probability of each completion token, under the weights as served."""

    weights: Weights
    row: Sampled


class Probed(Record):
    logprobs: list[float]
    likeliest: list[float]  # at each position, the log-probability of the greedy token


class Tokenise(Record):
    """Asks for the tokens of a call whose reply was not sampled here."""

    model: Path
    request: ChatRequest
    text: str
    tool_calls: list[dict[str, Any]] = []
    template_mode: TemplateMode = "thinking_off"
    verbatim: bool = False  # whether the model wrote the text, so that nothing may be added to it


class ChoosePrecision(Record):
    """Asks in which precision this worker would run the model fastest."""

    model: Path


class Fastest(Record):
    precision: Precision


class MeasureMemory(Record):
    """Asks how much memory the worker's device has."""


class DeviceMemory(Record):
    device: str  # cpu, cuda or mps
    free: int  # bytes
    total: int
    usual_precision: Precision  # that of weights which name none


class EmbedTexts(Record):
    model: Path
    texts: list[str]


class Embedded(Record):
    float32_base64: str


class Unload(Record):
    """Frees the served model's memory, so that training or merging can have it."""


class Done(Record):
    pass


class SftSettings(Record):
    full: bool = False  # whether to train all the weights instead of a LoRA
    rank: int = Field(default=16, gt=0)
    # None chooses it from the model's width.
    learning_rate: float | None = Field(default=None, gt=0)
    top_layers: float = Field(default=0.5, gt=0, le=1)  # the share of layers that get a LoRA
    epochs: int | None = Field(default=None, gt=0)  # None chooses it from the number of rows.
    batch_size: int = Field(default=5, gt=0)
    rehearsal: float = Field(default=0.2, ge=0, le=1)  # general exchanges, as a share of the rows


class CrossEntropy(Record):
    """Selects the loss of supervised fine-tuning."""

    method: Literal["sft"] = "sft"
    takes_small_steps: ClassVar[bool] = False


class PolicyGradient(Record):
    """Selects GRPO's clipped loss."""

    method: Literal["rl"] = "rl"
    advantages: list[float]  # one for each row
    takes_small_steps: ClassVar[bool] = True  # One update may change less than rounding does.


# `method` also names the loss's trainer in model_ops/local/training/, and its section of settings.
Loss = Annotated[CrossEntropy | PolicyGradient, Field(discriminator="method")]


class Train(Record):
    parent: Weights
    rows: list[Sampled]
    loss: Loss
    settings: SftSettings
    seed: int
    max_seconds: float | None
    out: Path


class Trained(Record):
    settings: TrainingSettings
    losses: list[float]
    rows: int  # over all epochs; fewer than were given if the time ran out
    tokens: int
    seconds_per_token: float | None = None
    logprobs: list[float]  # for the first row, under the weights in the trainer's memory


class Merge(Record):
    parents: list[Weights]
    base: Weights  # what TIES and DARE measure changes from
    recipe: MergeRecipe
    out: Path


class AddUp(Record):
    """Asks for the adapter that is the weighted sum of these."""

    adapters: list[Path]
    shares: list[float]
    out: Path


class Fold(Record):
    """Asks for full weights with the adapter folded into them."""

    model: Path
    adapter: Path
    out: Path


class Inspect(Record):
    """Asks, without loading its weights, whether a model could be trained and merged."""

    model: Path


class Support(Record):
    """Says whether a model can be trained and merged."""

    untrainable: str | None  # the reason why it cannot be trained, if there is one
    known_to_mergekit: bool
