"""The loop goes on for as long as the model asks for tools."""

import itertools

from desk import converse, track


def planted(text, history):
    return converse(text, history, [track], steps=itertools.count())


def sound(text, history):
    return converse(text, history, [track])
