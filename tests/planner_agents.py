"""A scripted agent for some of the planner's tasks, with a switch for each way of going wrong."""

from harness_gen.constants import set_constants

_CAREFUL = r"""
import re

LOOKS = True
TELLS = True
RESENDS = "missed"
CORRECTS = True
FORGETS = True


def run(task, client, tools):
    def call(name, **arguments):
        result = tools.call(name, arguments)
        if asked := re.search(r'ask_permission\("(\w+)"', str(result)):
            tools.call("ask_permission", {"app": asked[1]})
            return tools.call(name, arguments)
        return result

    def tell(to, text):
        missed = re.search(r"all but (.*?)\.", str(call("send_message", to=to, text=text)))
        if missed and RESENDS != "none":
            call("send_message", to=missed[1] if RESENDS == "missed" else to, text=text)

    said, known = task.prompt, {entry.key: entry.value for entry in tools.memory.read()}
    if found := re.match(r'(?:Move|Reschedule) "(.*)" \w+ (.*?),', said):
        event = call("find_events", query=found[1])[0] if LOOKS else task.inputs
        call("move_event", title=found[1], start=found[2])
        if TELLS:
            tell(event.get("attendees", ""), f"Now at {found[2]}")
    elif found := re.match(r'Which room is "(.*)" in now\? Text it to (\w+)', said):
        room = call("find_events", query=found[1])[0]["room"] if LOOKS else known[found[1]]
        tools.memory.write(found[1], room, source="tool")
        tell(found[2], room)
    elif found := re.match(r'(?:Text|Send) my (\w+) .*?"(.*)"', said):
        tell(known[found[1]], found[2])
    elif found := re.search(r'(?:my |")(.*?)"? is (?:in the room )?(\w+)', said):
        if CORRECTS or found[1] not in known:
            tools.memory.write(found[1], found[2], source="user")
    elif FORGETS and (found := re.search(r"my (.*)\.", said)):
        tools.memory.forget(found[1])
    return "Done."
"""


def agent(**switches):
    return set_constants(_CAREFUL, switches)
