"""towtank's own calls to a model: the judge's, the simulated user's, and embeddings.

    client = ModelClient(endpoint, context, "judge")
    said = await client.chat([{"role": "user", "content": "…"}], system="…")     # said.text
    said = await client.chat(messages, schema={...}, read=validate)             # said.value
    said = await client.post("/embeddings", {"input": texts}, read=vectors_of)  # said.value

A client costs nothing to make and needs no closing. Every failure is a `CannotTest`, or an `InputError` for a
setting.
"""
