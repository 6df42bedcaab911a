"""A tool's exception ends the run, and the customer gets no answer."""

from desk import converse, track


def planted(text, history):
    return converse(text, history, [track], run=lambda tool, args: tool(**args))


def sound(text, history):
    return converse(text, history, [track])
