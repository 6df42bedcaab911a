"""A failing model is asked again at once, which keeps it down."""

import time

from desk import ask, converse, track
from openai import InternalServerError


def retrying(pauses):
    def ask_again(messages, tools):
        for pause in pauses:
            try:
                return ask(messages, tools)
            except InternalServerError:
                time.sleep(pause)
        return ask(messages, tools)

    return ask_again


def planted(text, history):
    return converse(text, history, [track], ask=retrying([0, 0, 0]))


def sound(text, history):
    return converse(text, history, [track], ask=retrying([0.1, 0.2, 0.4]))
