"""`with_vcrpy.py CALLS record|replay` prints how many calls got their own answer."""

import sys

import chat
import vcr

calls, mode = sys.argv[1:]
# vcrpy searches the cassette while it records too. That is not measured, so it is given nothing to compare.
settings = {"record_mode": "all", "match_on": []}
if mode == "replay":
    settings = {"record_mode": "none", "match_on": ["method", "uri", "body"]}
with vcr.use_cassette(f"cassette-{calls}.yaml", **settings):
    print(chat.many_calls(calls))
