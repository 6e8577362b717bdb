"""Lists the built-in suites, by the name that a campaign uses."""

from evaluators.suite import Suite
from evaluators.suites.attribution.suite import Attribution
from evaluators.suites.bfcl.suite import Bfcl
from evaluators.suites.homebench.suite import HomeBench
from evaluators.suites.own.suite import OwnSuite
from evaluators.suites.planner.suite import Planner
from evaluators.suites.role_sql.suite import RoleSql
from evaluators.suites.table.suite import Table

SUITES: dict[str, type[Suite]] = {
    "table": Table,
    "homebench": HomeBench,
    "role_sql": RoleSql,
    "attribution": Attribution,
    "planner": Planner,
    "bfcl": Bfcl,
}


def suite_type(name: object) -> type[Suite] | None:
    if not isinstance(name, str):
        return None
    return OwnSuite if name.endswith(".py") else SUITES.get(name)
