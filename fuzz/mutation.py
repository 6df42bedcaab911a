"""Changes to the values within JSON and XML. Changing bytes mostly makes syntax errors, which reach little code."""

import json
import re

ODD = (None, True, 0, -1, 1.5, 10**400, 1e308, "", "x", "NaN", "²", "\0", "\ud800", "{", [], [None], [[]], {}, [{}])
ODD_IN_XML = (b"", b"0", b"-1", b"0.5", b"1e308", b"1e999", b"1e-320", b"NaN", b"9" * 400, b"A0", b"XFD9", b"A:A", b"%")
XML_VALUE = re.compile(rb'(?<==")[^"]*|(?<=>)[^<>\n]+')


def with_changed_value(data, chance):
    """None if the chosen part of `data` is neither JSON nor XML."""
    if data.startswith(b"<"):
        return _with_changed_xml(data, chance)
    is_indented = data.startswith((b"{\n", b"[\n"))
    lines = [data] if is_indented else data.split(b"\n")
    number = chance.randrange(len(lines))
    prefix = b"data: " * lines[number].startswith(b"data: ")
    try:
        root = [json.loads(lines[number].removeprefix(prefix))]
        places = list(_places(root))
        holder, key = chance.choice(places)
        other, its_key = chance.choice(places)
        moved = json.loads(json.dumps(other[its_key]))
        roll = chance.random()
        if roll < 0.15 and holder is not root:
            del holder[key]
        elif roll < 0.25 and isinstance(holder, dict):
            holder[str(its_key)] = moved
        else:
            holder[key] = moved if roll < 0.4 else [holder[key]] if roll < 0.45 else chance.choice(ODD)
        lines[number] = prefix + json.dumps(root[0]).encode()
    except (ValueError, RecursionError):
        return None
    return b"\n".join(lines)


def _with_changed_xml(data, chance):
    if not (values := list(XML_VALUE.finditer(data))):
        return None
    start, end = chance.choice(values).span()
    return (
        data[:start] + (chance.choice(values)[0] if chance.random() < 0.5 else chance.choice(ODD_IN_XML)) + data[end:]
    )


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
