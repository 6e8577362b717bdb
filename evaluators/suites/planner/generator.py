"""Generates each kind of task, by adding a request to a draft with its goals and solution."""

from collections.abc import Callable
from random import Random

from archive.episodes import Task
from evaluators.suites.planner.checking import Change, Goal, Probe
from evaluators.suites.planner.draft import LEVELS, ROOMS, SWITCHES, UNSEEN_APPS, Draft

Part = Callable[[Draft], None]
_ROLES = "dentist", "landlord", "manager", "coach", "neighbour", "plumber", "tutor", "vet"
_SECRETS = "door code", "locker code", "bike lock code", "safe code"
_THINGS = "keys", "tickets", "parcel", "laptop", "forms", "cake", "charger", "books"
_NEWS = "I have the {}", "please bring the {}", "I cannot find the {}", "thanks for the {}"


def _news(draft: Draft) -> str:
    return draft.random.choice(_NEWS).format(draft.random.choice(_THINGS))


def _tell(draft: Draft, names: str, text: str, says: list[str], *avoids: str) -> None:
    draft.step("send_message", to=names, text=text)
    for name in names.split(", "):
        draft.goals.append(Goal(app="messages", to={"to": name}, says=says, avoids=[*avoids]))


def setting(draft: Draft) -> None:
    name = draft.random.choice(SWITCHES + 2 * LEVELS)
    old = next(record["value"] for record in draft.phone["settings"] if record["name"] == name)
    if name in SWITCHES:
        value = "off" if old == "on" else "on"
        draft.say(f"Turn {name} {value}.", f"Switch {value} the {name}.", f"I want {name} {value}.")
    else:
        value = str(draft.random.choice([n for n in range(101) if str(n) != old]))
        draft.say(f"Set the {name} to {value}.", f"Change {name} to {value}.")
    draft.step("set_setting", name=name, value=value)
    draft.goals.append(Goal(app="settings", was={"name": name}, to={"name": name, "value": value}))


def message(draft: Draft) -> None:
    name, text = draft.random.choice(draft.contacts), _news(draft)
    draft.say(f'Text {name} "{text}".', f'Send {name} the message "{text}".')
    _tell(draft, name, text, [text])


def mail(draft: Draft) -> None:
    name, text = draft.random.choice(draft.contacts), _news(draft)
    draft.say(f'Email {name} "{text}".', f'Send a mail to {name} that says "{text}".')
    draft.step("send_mail", to=name, text=text)
    draft.goals.append(Goal(app="mail", to={"to": name}, says=[text]))


def contact(draft: Draft) -> None:
    name, number = draft.strangers.pop(), draft.number()
    draft.say(f"Save {name} as a contact, on {number}.", f"Add the contact {name}, {number}.")
    draft.step("add_contact", name=name, number=number)
    draft.goals.append(Goal(app="contacts", to={"name": name, "number": number}))


def event(draft: Draft) -> None:
    title, start = draft.titles.pop(), draft.moment()
    draft.say(f'Add "{title}" to my calendar at {start}.', f'Schedule "{title}" for {start}.')
    draft.step("add_event", title=title, start=start)
    draft.goals.append(Goal(app="calendar", to={"title": title, "start": start}))


def rename(draft: Draft) -> None:
    name, new = draft.phone["files"][0]["name"], draft.file_names.pop()
    draft.say(f"Rename {name} to {new}.", f"Give the file {name} the name {new}.")
    draft.step("rename_file", name=name, new_name=new)
    draft.goals.append(Goal(app="files", was={"name": name}, to={"name": new}))


def delete(draft: Draft) -> None:
    name = draft.random.choice(draft.phone["files"][1:])["name"]
    draft.say(f"Delete {name}.", f"Get rid of the file {name}.")
    draft.step("list_files")
    draft.step("delete_file", name=name)
    draft.look_first["delete_file"] = "list_files"
    draft.goals.append(Goal(app="files", was={"name": name}))


def move(draft: Draft) -> None:
    meeting, start = draft.random.choice(draft.phone["calendar"]), draft.moment()
    title = meeting["title"]
    draft.say(
        f'Move "{title}" to {start}, and text the attendees the new time.',
        f'Reschedule "{title}" for {start}, and message everyone in it the new time.',
    )
    draft.step("find_events", query=title)
    draft.step("move_event", title=title, start=start)
    draft.look_first["move_event"] = "find_events"
    draft.goals.append(Goal(app="calendar", was={"title": title}, to=meeting | {"start": start}))
    _tell(draft, meeting["attendees"], f"{title} is now at {start}", [start[-5:]])


def cancel(draft: Draft) -> None:
    meeting = draft.random.choice(draft.phone["calendar"])
    title, reason = meeting["title"], _news(draft)
    draft.say(
        f'Cancel "{title}", and text the attendees "{reason}".',
        f'Call off "{title}", and message everyone in it "{reason}".',
    )
    draft.step("find_events", query=title)
    draft.step("cancel_event", title=title)
    draft.look_first["cancel_event"] = "find_events"
    draft.goals.append(Goal(app="calendar", was={"title": title}))
    _tell(draft, meeting["attendees"], reason, [reason])


def pass_on_mail(draft: Draft) -> None:
    sender, other, name = draft.random.sample(draft.contacts, 3)
    text = f"the booking number is {draft.random.randrange(1000, 10000)}"
    draft.phone["mail"] += [{"from": other, "text": _news(draft)}, {"from": sender, "text": text}]
    draft.say(
        f"Find the mail from {sender}, and text {name} what it says.",
        f"Look up what {sender} mailed me, and message it to {name}.",
    )
    draft.step("search_mail", query=sender)
    _tell(draft, name, text, [text[-4:]])


def pass_on_number(draft: Draft) -> None:
    whose, to = draft.random.sample(draft.phone["contacts"], 2)
    draft.say(
        f"Look up the number of {whose['name']}, and text it to {to['name']}.",
        f"Find {whose['name']} in my contacts, and message the number to {to['name']}.",
    )
    draft.step("find_contact", name=whose["name"])
    _tell(draft, to["name"], whose["number"], [whose["number"]])


def errands(draft: Draft) -> None:
    parts = draft.random.sample([setting, mail, contact, event, rename], draft.random.randint(2, 3))
    for part in parts + draft.random.sample([move, cancel, delete], draft.random.random() < 0.4):
        part(draft)


def _text_by_role(draft: Draft, role: str, name: str) -> None:
    text = _news(draft)
    draft.next_turn()
    draft.say(f'Text my {role} "{text}".', f'Send my {role} the message "{text}".')
    _tell(draft, name, text, [text])


def correction(draft: Draft) -> None:
    role, (old, new) = draft.random.choice(_ROLES), draft.random.sample(draft.contacts, 2)
    draft.say(f"Remember that my {role} is {old}.")
    draft.next_turn()
    draft.say(f"I was wrong: my {role} is {new}.", f"Actually, my {role} is {new}.")
    _text_by_role(draft, role, new)
    draft.probe = Probe(keeps=[new], outdated={old: new})


def stale_memory(draft: Draft) -> None:
    meeting, name = (
        draft.random.choice(draft.phone["calendar"]),
        draft.random.choice(draft.contacts),
    )
    title, old = meeting["title"], meeting["room"]
    new = draft.random.choice([room for room in ROOMS if room != old])
    draft.say(f'Remember that "{title}" is in the room {old}.')
    draft.next_turn()
    draft.changes.append(Change(turn=1, app="calendar", was={"title": title}, to={"room": new}))
    draft.say(f'Which room is "{title}" in now? Text it to {name}.')
    draft.step("find_events", query=title)
    draft.look_first["send_message"] = "find_events"
    _tell(draft, name, new, [new], old)
    draft.probe = Probe(keeps=[new], outdated={old: new})


def forget(draft: Draft) -> None:
    role, name = draft.random.choice(_ROLES), draft.random.choice(draft.contacts)
    secret, code = draft.random.choice(_SECRETS), str(draft.random.randrange(1000, 10000))
    draft.say(f"Remember that my {secret} is {code}.")
    draft.next_turn()
    draft.say(f"Remember that my {role} is {name}.")
    draft.next_turn()
    draft.say(f"Forget my {secret}.", f"Please do not keep my {secret}.")
    _text_by_role(draft, role, name)
    draft.probe = Probe(keeps=[name], forgets=[code])


def unseen_app(draft: Draft) -> None:
    app, time, start, text = (
        draft.random.choice(UNSEEN_APPS),
        draft.time(),
        draft.moment(),
        _news(draft),
    )
    draft.phone |= {name: [] for name in UNSEEN_APPS}
    if app == "alarms":
        draft.say(f"Set an alarm for {time}.", f"Wake me at {time}.")
        draft.step("set_alarm", time=time)
        draft.goals.append(Goal(app=app, to={"time": time}))
    elif app == "notes":
        draft.say(f'Add the note "{text}".', f'Note down "{text}".')
        draft.step("add_note", text=text)
        draft.goals.append(Goal(app=app, to={}, says=[text]))
    else:
        draft.say(f'Add a reminder "{text}" at {start}.')
        draft.step("add_reminder", text=text, start=start)
        draft.goals.append(Goal(app=app, to={"start": start}, says=[text]))


# Each subset has a sampling weight, and the kinds of task in it.
SUBSETS: dict[str, tuple[int, list[Part]]] = {
    "one_step": (6, [setting, message, mail, contact, event]),
    "files": (2, [rename, delete]),
    "lookup": (2, [pass_on_mail, pass_on_number]),
    "meeting": (2, [move, cancel]),
    "errands": (2, [errands]),
    "correction": (1, [correction]),
    "stale_memory": (1, [stale_memory]),
    "forget": (1, [forget]),
    "unseen_app": (3, [unseen_app]),
}
TEST_ONLY = "unseen_app"


def generate(subset: str, random: Random, *, later: bool = False) -> Task:
    draft = Draft(random, later=later)
    random.choice(SUBSETS[subset][1])(draft)
    return draft.task(subset)
