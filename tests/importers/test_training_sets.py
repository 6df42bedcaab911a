import json

from towtank.importers.entry import is_negative
from towtank.importers.log import read_log


def entries(write, *rows):
    return list(read_log(write("set.json", json.dumps(rows))))


def said(*pairs):
    return [{"from": speaker, "value": value} for speaker, value in pairs]


def test_the_chosen_answer_is_the_reply(write):
    chosen, rejected = said(("gpt", "good"), ("gpt", "bad"))
    rows = [
        {"conversations": said(("human", "hi")), "chosen": chosen, "rejected": rejected},
        {"instruction": "hi", "input": "", "chosen": "good", "rejected": "bad"},
        {"chosen_messages": said(("human", "hi"), ("gpt", "good")), "rejected_messages": [rejected]},
    ]
    assert [(entry.trace.text, list(entry.trace.unread)) for entry in entries(write, *rows)] == [("good", [])] * 3


def test_calls_are_found_among_thoughts_and_tags_and_a_stray_result_is_unread(write):
    call = '{"name": "find", "arguments": {"id": 1}}'
    values = [f"<think>so</think><tool_call>{call}</tool_call>", f"<think>so</think>\n[{call}]"]
    rows = [said(("human", "hi"), ("function_call", value), ("observation", "ok"), ("gpt", "bye")) for value in values]
    rows.append(said(("human", "hi"), ("gpt", "wait"), ("observation", "ok"), ("gpt", "bye")))
    *sound, stray = (entry.trace for entry in entries(write, *({"conversations": row} for row in rows)))
    for trace in sound:
        assert [(step.name, step.input, step.output) for step in trace.tool_calls] == [("find", {"id": 1}, "ok")]
        assert not trace.unread
    assert (stray.text, stray.sees_tool("find")) == ("bye", False)


def test_dataset_info_renames_columns_and_roles(write):
    layout = {
        "file_name": "set.json",
        "columns": {"messages": "talk", "kto_tag": "liked_it", "images": "photos"},
        "tags": {"role_tag": "who", "content_tag": "words", "user_tag": "buyer", "assistant_tag": "shop"},
    }
    write("dataset_info.json", json.dumps({"set": layout}))
    talk = [{"who": "buyer", "words": "<image>this?"}, {"who": "shop", "words": "A pan"}]
    [entry] = entries(write, {"talk": talk, "liked_it": False, "photos": ["pan.jpg"]})
    assert (entry.text, entry.trace.text, is_negative(entry)) == ("<image>this?", "A pan", True)
    assert entry.trace.steps[0].media


def test_alpacas_history_is_messages(write):
    [entry] = entries(write, {"instruction": "Sum", "input": "1 2", "output": "3", "history": [["hi", "hello"]]})
    assert entry.text == "Sum\n1 2"
    assert entry.get("history") == [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
