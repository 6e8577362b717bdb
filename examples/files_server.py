"""Serves the planner's file tasks over MCP, using real files in a temporary folder.

It uses standard input and output, or, if it is given a port, serves http://127.0.0.1:PORT/mcp.
"""

import sys
import tempfile
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("files")
scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)


def missing(name: str) -> dict | None:
    return None if name in list_files() else {"error": f"There is no file {name}."}


@server.tool()
def reset(task: dict) -> bool:
    for file in folder.iterdir():
        file.unlink()
    for file in task["private"]["phone"]["files"]:
        (folder / file["name"]).touch()
    return True


@server.tool()
def check(task: dict) -> dict:
    wanted = {file["name"] for file in task["private"]["phone"]["files"]}
    for goal in task["private"]["goals"]:
        wanted.remove(goal["was"]["name"])
        wanted.update(goal.get("to", {}).values())
    return {"score": set(list_files()) == wanted, "feedback": f"The files are {list_files()}."}


@server.tool()
def list_files() -> list[str]:
    """List the files."""
    return sorted(file.name for file in folder.iterdir())


@server.tool()
def rename_file(name: str, new_name: str) -> dict | str:
    """Rename a file."""
    if Path(new_name).name != new_name or new_name in ("", "..", *list_files()):
        return {"error": f"A file cannot be named {new_name}."}
    return missing(name) or (folder / name).rename(folder / new_name).name


@server.tool()
def delete_file(name: str) -> dict | str:
    """Delete a file."""
    return missing(name) or (folder / name).unlink() or "ok"


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
