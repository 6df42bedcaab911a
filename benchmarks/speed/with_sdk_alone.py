"""W3's floor, the SDK over a transport that answers from memory: `with_sdk_alone.py CALLS`."""

import json
import sys

import chat
import httpx2
from completion import completion

transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=completion(json.loads(request.content))))
# The real client has been built by now, so the floor pays for its certificates as the others do.
chat.client = chat.client.with_options(http_client=httpx2.Client(transport=transport))
print(chat.many_calls(sys.argv[1]))
