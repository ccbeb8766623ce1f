"""Callers of the adder and its faulty variants, none of which ever retries."""

import json
import random
import threading
from http.client import HTTPException

from toys import request

from support.serving import Reply


def version(server, x=500):
    """Which adder answers. A failure gives its HTTP status, and NaN gives that word."""
    return outcome(server.infer("m", request([x])), x)


def outcome(reply, x):
    if reply.status != 200:
        return f"status {reply.status}"
    return reply.data[0] if isinstance(reply.data[0], str) else reply.data[0] - x


def served(server, name="m") -> dict:
    return next(model for model in server.status["serving"]["models"] if model["name"] == name)


class Caller:
    """Sends requests for as long as its `with` block runs, which begins once it has had twenty outcomes."""

    def __init__(self, server, choose_x=lambda: random.randrange(2, 1000)):
        self.server, self.choose_x = server, choose_x
        self.outcomes, self.stop = [], threading.Event()
        self.thread = threading.Thread(target=self.call, daemon=True)

    def __enter__(self):
        self.thread.start()
        return self.go_on()

    def __exit__(self, *_):
        self.stop.set()
        self.thread.join()

    def go_on(self):
        goal = len(self.outcomes) + 20
        self.server.until(lambda: len(self.outcomes) >= goal, "more requests")
        return self

    def call(self):
        connection = self.server.connect()
        while not self.stop.wait(0.005):
            x = self.choose_x()
            try:
                connection.request("POST", "/v2/models/m/infer", json.dumps(request([x])))
                self.outcomes.append(outcome(Reply.on(connection), x))
            except (OSError, HTTPException):
                self.outcomes.append("no answer")
                connection.close()
