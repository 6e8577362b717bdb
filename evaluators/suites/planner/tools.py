"""Simulates the phone. Each app is a list of records, copied from the task for every episode.

This file is copied into exports, and so imports only what is copied with it.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from evaluators.runtime.tool_calls import tool_schema

State = dict[str, list[dict[str, str]]]
_WHEN = "YYYY-MM-DD HH:MM"
_TOOLS = {
    "calendar": [
        tool_schema("find_events", "Find events by title or date.", query="Words, or a date"),
        tool_schema("add_event", "Add an event.", title="Its title", start=_WHEN),
        tool_schema("move_event", "Move an event.", title="Its title", start=_WHEN),
        tool_schema("cancel_event", "Cancel an event.", title="Its title"),
    ],
    "contacts": [
        tool_schema("find_contact", "Find a contact's number.", name="Their name"),
        tool_schema("add_contact", "Save a contact.", name="Their name", number="Their number"),
    ],
    "mail": [
        tool_schema("search_mail", "Find mail by its sender or text.", query="A name, or words"),
        tool_schema("send_mail", "Send an email.", to="A contact's name", text="What it says"),
    ],
    "messages": [
        tool_schema("send_message", "Send a text.", to="Names, with commas", text="What it says")
    ],
    "settings": [
        tool_schema("set_setting", "Change a setting.", name="As wifi", value="on, off or 0 to 100")
    ],
    "files": [
        tool_schema("list_files", "List the files."),
        tool_schema("rename_file", "Rename a file.", name="Its name", new_name="Its new name"),
        tool_schema("delete_file", "Delete a file.", name="Its name"),
    ],
    "alarms": [tool_schema("set_alarm", "Set an alarm.", time="HH:MM")],
    "notes": [tool_schema("add_note", "Save a note.", text="What it says")],
    "reminders": [tool_schema("add_reminder", "Add a reminder.", text="Of what", start=_WHEN)],
}
_ASK = tool_schema("ask_permission", "Ask the user for the use of an app.", app="Its name")
APP_OF = {tool["function"]["name"]: app for app, tools in _TOOLS.items() for tool in tools}


class _Refused(Exception):
    pass


def same(first: str, second: str) -> bool:
    return first.casefold().strip() == second.casefold().strip()


def fits(record: dict[str, str], pattern: dict[str, str]) -> bool:
    return all(same(record.get(field, ""), value) for field, value in pattern.items())


class Phone:
    def __init__(self, setup: dict[str, Any]) -> None:
        self.state: State = copy.deepcopy(setup["phone"])
        self.untouched: State = copy.deepcopy(setup["phone"])  # as it would be with no agent
        self._turn, self._changes = 0, setup.get("changes", [])
        self._locked, self._flaky = set(setup.get("locked", [])), set(setup.get("flaky", []))

    def next_turn(self) -> None:
        """Apply the changes that other people make before this turn."""
        self._turn += 1
        for change in (change for change in self._changes if change["turn"] == self._turn):
            for record in self.state[change["app"]] + self.untouched[change["app"]]:
                if fits(record, change["was"]):
                    record.update(change["to"])

    def use(self, tool: str, /, **arguments: str) -> Any:
        if (app := APP_OF.get(tool)) and app not in self.state:
            return {"error": f"The {app} app is not installed."}
        if app in self._locked:
            return {"error": f'Not allowed yet. First call ask_permission("{app}")'}
        try:
            result = getattr(self, f"_{tool}")(**arguments)
        except _Refused as refusal:
            return {"error": str(refusal)}
        return "ok" if result is None else copy.deepcopy(result)

    def _one(self, app: str, **pattern: str) -> dict[str, str]:
        for record in self.state[app]:
            if fits(record, pattern):
                return record
        raise _Refused(f'There is no "{", ".join(pattern.values())}" in {app}.')

    def _search(self, app: str, query: str) -> list[dict[str, str]]:
        return [r for r in self.state[app] if query.casefold() in " ".join(r.values()).casefold()]

    def _ask_permission(self, app: str) -> None:
        if app not in self.state:
            raise _Refused(f"There is no app {app}. The apps are: {', '.join(self.state)}.")
        self._locked.discard(app)

    def _find_events(self, query: str) -> list[dict[str, str]]:
        return self._search("calendar", query)

    def _add_event(self, title: str, start: str) -> None:
        self.state["calendar"].append({"title": title, "start": start})

    def _move_event(self, title: str, start: str) -> None:
        self._one("calendar", title=title)["start"] = start

    def _cancel_event(self, title: str) -> None:
        self.state["calendar"].remove(self._one("calendar", title=title))

    def _find_contact(self, name: str) -> dict[str, str]:
        return self._one("contacts", name=name)

    def _add_contact(self, name: str, number: str) -> None:
        self.state["contacts"].append({"name": name, "number": number})

    def _search_mail(self, query: str) -> list[dict[str, str]]:
        return self._search("mail", query)

    def _send_mail(self, to: str, text: str) -> None:
        self.state["mail"].append({"to": self._one("contacts", name=to)["name"], "text": text})

    def _send_message(self, to: str, text: str) -> None:
        names = [self._one("contacts", name=name)["name"] for name in to.split(",")]
        missed = [name for name in names if name in self._flaky]
        self._flaky -= set(missed)
        self.state["messages"] += [{"to": n, "text": text} for n in names if n not in missed]
        if missed:
            raise _Refused(f"It reached all but {', '.join(missed)}. Send it to them again.")

    def _set_setting(self, name: str, value: str) -> None:
        self._one("settings", name=name)["value"] = value

    def _list_files(self) -> list[str]:
        return [record["name"] for record in self.state["files"]]

    def _rename_file(self, name: str, new_name: str) -> None:
        self._one("files", name=name)["name"] = new_name

    def _delete_file(self, name: str) -> None:
        self.state["files"].remove(self._one("files", name=name))

    def _set_alarm(self, time: str) -> None:
        self.state["alarms"].append({"time": time})

    def _add_note(self, text: str) -> None:
        self.state["notes"].append({"text": text})

    def _add_reminder(self, text: str, start: str) -> None:
        self.state["reminders"].append({"text": text, "start": start})


def schemas_for(task: Any) -> list[dict[str, Any]]:
    """Return the tool schemas of the apps that the task's phone has."""
    return [*(tool for app in task.private["phone"] for tool in _TOOLS[app]), _ASK]


def functions_of(phone: Phone) -> dict[str, Callable[..., Any]]:
    names = [*APP_OF, _ASK["function"]["name"]]
    return {name: partial(phone.use, name) for name in names} | {"_next_turn": phone.next_turn}


def functions(task: Any) -> dict[str, Callable[..., Any]]:
    return functions_of(Phone(task.private))
