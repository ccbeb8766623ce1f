"""Runs the commands of docs/pictures.md in order, as a reader would."""

import json
import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

from support.serving import Server

PAGE = (Path(__file__).parents[2] / "docs/pictures.md").read_text()


def commands() -> list[list[str]]:
    blocks = re.findall(r"```sh\n(.*?)```", PAGE.replace("\\\n", ""), re.DOTALL)
    return [shlex.split(line) for block in blocks for line in block.splitlines()]


def follow(commands: list[list[str]]) -> list:
    """The answer to each `curl`."""
    answers, address = [], ""
    with ExitStack() as stack:
        for program, *arguments in commands:
            if (program, arguments[0]) == ("modelet", "serve"):
                address = stack.enter_context(Server(*arguments[1:])).serving().address
                continue
            arguments = [argument.replace("localhost:8080", address) for argument in arguments]
            command = [os.environ["MODELET"] if program == "modelet" else program, *arguments]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            if program == "curl":
                answers.append(json.loads(done.stdout))
    return answers
