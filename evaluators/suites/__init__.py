"""The built-in suites, by the name that a campaign uses."""

from evaluators.suite import Suite
from evaluators.suites.homebench.suite import HomeBench
from evaluators.suites.table import Table

SUITES: dict[str, type[Suite]] = {"table": Table, "homebench": HomeBench}
