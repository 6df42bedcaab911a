"""The quick reader either gives up, or gives exactly what libyaml does, lines included."""

import random
import warnings

import pytest

from towtank.suite.simple_yaml import NotSimple, read_simple_yaml
from towtank.suite.yaml_reader import read_yaml

KEYS = ["id", "input", "$regex", "订单", "a.b", "a-b", "1", "true", "null", "x"]
SCALARS = [
    *("yes", "No", "null", "NULL", "~", "true", "False", "nothing", "0", "012", "-5", "1.50", ".5", "1e3", "-0.0"),
    *("two words", "退款 128 元", "a:b", "http://h/p#x", "C#", "it's", 'say "hi"', "a - b", "wide\u3000", "12:30"),
    *('"quoted"', '"a: b, [c]"', '""', "''", "'single # one'", '"1"', "a, b", "why?", "a[0]", "${NAME}", "=", "<<"),
]
DAMAGE = [*" \n:-#,[]{}\"'?&*!|>%@`\\\t\x85\xa0\u2028", ": ", "- ", " #", " # c", "\n  ", "\n---\n", "\n...\n", "''"]


def bracketed(rng, depth):
    if depth > 2 or rng.random() < 0.6:
        return rng.choice(SCALARS)
    gap, size = rng.choice([", ", ",", " , "]), rng.randrange(4)
    if rng.random() < 0.5:
        return f"[{gap.join(bracketed(rng, depth + 1) for _ in range(size))}]"
    return f"{{{gap.join(f'{key}: {bracketed(rng, depth + 1)}' for key in rng.sample(KEYS, size))}}}"


def mapping(rng, margin, depth):
    for key in rng.sample(KEYS, rng.randint(1, 3)):
        start, chance = f"{' ' * margin}{key}:", rng.random()
        if depth > 2 or chance < 0.5:
            yield f"{start} {bracketed(rng, 0)}{rng.choice(['', '', '', '', '  ', ' # note'])}"
        else:
            yield start + rng.choice(["", " ", " # note"])
            if chance < 0.7:
                yield from mapping(rng, margin + rng.randint(1, 4), depth + 1)
            elif chance < 0.95:
                yield from sequence(rng, margin + rng.randint(0, 2), depth + 1)
        if rng.random() < 0.1:
            yield rng.choice(["", "   ", "# note", "      # note"])


def sequence(rng, margin, depth):
    for _ in range(rng.randint(1, 3)):
        dash = " " * margin + rng.choice(["- ", "-   "])
        if rng.random() < 0.5:
            yield dash + bracketed(rng, 0)
        else:
            first, *others = mapping(rng, len(dash), depth + 1)
            yield from (dash + first.lstrip(), *others)


def document(rng):
    text = "\n".join(mapping(rng, 0, 0)) + rng.choice(["", "\n"])
    for _ in range(rng.choice([0, 1, 1, 2])):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(["", rng.choice(DAMAGE)]) + text[at + rng.randrange(3) :]
    return text


def spelt_out(value):
    if isinstance(value, dict):
        return type(value), value.lines, [(key, spelt_out(item)) for key, item in value.items()]
    if isinstance(value, list):
        return type(value), value.lines, list(map(spelt_out, value))
    return type(value), value, getattr(value, "text", None)


def is_read_alike(text):
    try:
        quick = read_simple_yaml(text)
    except NotSimple:
        return False
    with warnings.catch_warnings(action="error"):
        assert spelt_out(quick) == spelt_out(read_yaml(text, "a.yaml")), text
    return True


@pytest.mark.parametrize("seed", range(4))
def test_whole_and_damaged_documents_are_read_as_libyaml_reads_them(seed):
    rng = random.Random(seed)
    taken = sum(is_read_alike(document(rng)) for _ in range(2000))
    assert 400 < taken < 1600


def test_a_suite_as_people_write_it_is_taken():
    assert is_read_alike(
        "# Refunds\nagent: shop:agent\ncases:\n  - id: a\n    input: 订单 1 在哪里？  # asked daily\n    tags: [core, 售后]\n\n"
        '    expect:\n    - called: {tool: find, args: {id: "1", n: 2}}\n    - contains: Shipped?\n'
    )


@pytest.mark.parametrize(
    "text",
    [
        *("", "- a", "a: 1\na: 2", "a: {b: 1, b: 2}", "a: one\n  two", "a: |\n  b", "a: &x 1", 'a: "\\n"', "a: b #1"),
        *("a: [b,\n  c]", "a: [b: c]", "a: {b}", "<<: {a: 1}", "a:\n  - - b", "a:\n  -\n    b: c", "a: b: c"),
        "a: " + "[" * 5000,
        "".join(f"{' ' * depth}a:\n" for depth in range(200)),
    ],
)
def test_anything_else_is_left_to_the_full_reader(text):
    with pytest.raises(NotSimple):
        read_simple_yaml(text)


def test_lines_are_counted_right_all_through_a_large_file():
    assert is_read_alike("cases:\n" + "".join(f"  - id: c{n}\n{' ' * (n % 7)}\n    n: [{n}]\n" for n in range(3000)))
