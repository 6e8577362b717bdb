"""Defines what one episode's harness may use, and what it may reach."""

from typing import Any, Self

from archive.records import Record

POLICY = "policy"  # a name for the policy that every harness may use
LONGEST_REPLY = 65_536  # tokens. Budget is reserved for a request's limit, so that needs a bound.


class Limits(Record):
    timeout_s: float
    max_calls: int
    max_tokens: int  # of one reply
    memory_mb: int
    own_token_limits: bool = False  # whether `max_tokens` is only for requests that set none
    reserves_tokens: bool = True  # whether the budget caps tokens or dollars
    policy_names: list[str] = []  # If there are none, any name that is not pinned is the policy's.
    pinned: dict[str, str] = {}  # the model behind each further name
    allow_hosts: list[str] = []
    allow_fields: list[str] = []
    allow_processes: bool = False
    env: list[str] = []  # only the variables' names
    ignore_blocked: list[str] = []

    @classmethod
    def of(cls, campaign: dict[str, Any], own_token_limits: bool) -> Self:
        """Return the limits of a campaign, which is given as a run stores it."""
        settings: dict[str, Any] = {
            key: sorted(value) if isinstance(value, list) else value
            for key, value in campaign["harness"].items()
            if key in cls.model_fields
        }
        return cls(
            **settings,
            own_token_limits=own_token_limits,
            reserves_tokens=bool(campaign["budget"]["tokens"] or campaign["budget"]["usd"]),
            policy_names=sorted(campaign["policy"].get("names", [])),
            pinned={name: one["model"] for name, one in campaign.get("models", {}).items()},
        )

    @property
    def in_force(self) -> dict[str, Any]:
        """Return the settings to hash, so that one that a release adds changes no stored hash.

        The budget has no part in them, since it may change when a run is resumed.
        """
        return self.model_dump(exclude_defaults=True, exclude={"reserves_tokens"})

    def reply_tokens(self, asked_for: int | None, is_hosted: bool) -> int | None:
        """Return the limit to send. A small local model may never stop, so it always gets one."""
        if not asked_for and is_hosted and self.own_token_limits and not self.reserves_tokens:
            return None
        most = LONGEST_REPLY if self.own_token_limits else self.max_tokens
        return min(asked_for or self.max_tokens, most)

    def may_be_the_policy(self, name: str | None) -> bool:
        return not self.policy_names or name in (None, POLICY, *self.policy_names)
