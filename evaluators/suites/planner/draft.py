"""Holds a task while it is being generated: a random phone, and what is asked of it so far."""

from datetime import date, timedelta
from random import Random

from archive.episodes import Action, Task
from evaluators.suites.planner.checking import Change, Goal, Probe, Scenario
from evaluators.suites.planner.tools import APP_OF, Phone, State

_NAMES = (
    "Ana Omar Lena Ravi Mia Hugo Zara Tom Nina Ken Ivy Sam Rosa Leo Emma Yusuf Cleo Max Ida Ben"
)
_TOPICS = "budget design sales hiring launch safety travel research finance product"
_MEETINGS = "review", "call", "meeting", "workshop"
_FILES = "report invoice photo draft receipt slides ticket contract plan poster"
_ENDINGS = "pdf", "txt", "png"
ROOMS = "Cedar", "Maple", "Birch", "Willow", "Aspen", "Oak", "Elm", "Pine"
SWITCHES, LEVELS = ("wifi", "bluetooth", "location", "hotspot"), ("brightness", "volume")
UNSEEN_APPS = "alarms", "notes", "reminders"
_FIRST_DAY = date(2030, 1, 1)
_DAYS = 365  # train and dev have the first year, and the test the next
_LOCKED, _FLAKY = 0.15, 0.25  # of tasks


class Draft:
    def __init__(self, random: Random, *, later: bool) -> None:
        self.random = random
        self._first_day = _FIRST_DAY + timedelta(days=_DAYS if later else 0)
        names = random.sample(_NAMES.split(), 8)
        self.contacts, self.strangers = names[:5], names[5:]
        self.titles = [f"{t} {random.choice(_MEETINGS)}" for t in random.sample(_TOPICS.split(), 6)]
        self.file_names = [
            f"{stem}{random.randrange(1, 30)}.{random.choice(_ENDINGS)}"
            for stem in random.sample(_FILES.split(), 6)
        ]
        self.phone: State = {
            "calendar": [self._event(self.titles.pop()) for _ in range(3)],
            "contacts": [{"name": name, "number": self.number()} for name in self.contacts],
            "mail": [],
            "messages": [],
            "settings": [{"name": name, "value": random.choice(["on", "off"])} for name in SWITCHES]
            + [{"name": name, "value": "50"} for name in LEVELS],
            "files": [{"name": self.file_names.pop()} for _ in range(3)],
        }
        self.turns: list[list[str]] = [[]]
        self.goals: list[Goal] = []
        self.look_first: dict[str, str] = {}
        self.changes: list[Change] = []
        self.probe: Probe | None = None
        self._steps: list[Action] = []

    def _event(self, title: str) -> dict[str, str]:
        attendees = ", ".join(self.random.sample(self.contacts, self.random.randint(1, 3)))
        room = self.random.choice(ROOMS)
        return {"title": title, "start": self.moment(), "room": room, "attendees": attendees}

    def number(self) -> str:
        return f"555-01{self.random.randrange(100):02}"

    def time(self) -> str:
        return f"{self.random.randint(6, 19):02}:{self.random.choice(['00', '15', '30', '45'])}"

    def moment(self) -> str:
        return f"{self._first_day + timedelta(days=self.random.randrange(_DAYS))} {self.time()}"

    def say(self, *wordings: str) -> None:
        self.turns[-1].append(self.random.choice(wordings))

    def next_turn(self) -> None:
        self.turns.append([])

    def step(self, tool: str, /, **arguments: str) -> None:
        self._steps.append(Action(name=tool, arguments=arguments, turn=len(self.turns) - 1))

    def _obstacles(self) -> dict[str, list[str]]:
        apps = [APP_OF[step.name] for step in self._steps]
        told = [s.arguments["to"].split(", ") for s in self._steps if s.name == "send_message"]
        several = [name for names in told if len(names) > 1 for name in names]
        return {
            "locked": self.random.sample(apps, self.random.random() < _LOCKED),
            "flaky": self.random.sample(several, bool(several) and self.random.random() < _FLAKY),
        }

    def _solution(self, scenario: Scenario) -> list[Action]:
        """Return the steps, with the errors that they meet and the recovery from each."""
        phone, solution = Phone(scenario.model_dump()), []

        def works(step: Action) -> bool:
            solution.append(step)
            result = phone.use(step.name, **step.arguments)
            return not (isinstance(result, dict) and "error" in result)

        for turn in range(len(self.turns)):
            for step in (step for step in self._steps if step.turn == turn):
                done = works(step)
                if not done and APP_OF[step.name] in scenario.locked:
                    asking = Action(name="ask_permission", arguments={"app": APP_OF[step.name]})
                    if asking.changed(turn=turn) not in solution:
                        done = works(asking.changed(turn=turn)) and works(step)
                if not done:
                    works(step.changed(arguments=step.arguments | {"to": scenario.flaky[0]}))
            phone.next_turn()
        return solution

    def task(self, subset: str) -> Task:
        scenario = Scenario(
            goals=self.goals,
            look_first=self.look_first,
            memory=self.probe,
            changes=self.changes,
            phone=self.phone,
            **self._obstacles(),
        )
        prompt, *later_turns = requests = [" ".join(turn) for turn in self.turns]
        return Task(
            prompt=prompt,
            later_turns=later_turns,
            answer="",
            group="\n".join(requests),
            subset=subset,
            private=scenario.model_dump(exclude_defaults=True),
            solution=self._solution(scenario),
        )
