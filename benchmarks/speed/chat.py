"""The agents that use the `openai` SDK: W3's, and the long conversation's."""

import openai

client = openai.OpenAI(api_key="unused", max_retries=0)


def ask(messages):
    return client.chat.completions.create(model="small", messages=messages).choices[0].message.content


def many_calls(text):
    """Makes as many different calls as the text says, and counts those that got their own answer."""
    questions = [f"Where is order {order}?" for order in range(int(text))]
    return str(sum(ask([{"role": "user", "content": each}]) == f"You asked: {each}" for each in questions))


def remembering(text, history):
    return ask([*history, {"role": "user", "content": text}])
