import ast
from dataclasses import dataclass

from towtank.runtime.definitions import definition_of
from towtank.suite.schema import field_notes


def test_inner_function_with_a_string_at_the_margin_is_read():
    def book():
        return """Booked.
See you then."""

    for defined in (book, book.__code__):
        definition = definition_of(defined)
        assert (definition.name, ast.literal_eval(definition.body[0].value)) == ("book", book())


def test_inner_class_with_a_string_at_the_margin_keeps_the_notes_of_its_fields():
    @dataclass
    class Polite:
        greeting: str = """Hello,
and welcome."""
        """How a reply opens."""

    assert field_notes(Polite) == {"greeting": "How a reply opens."}


def test_what_has_no_source_has_no_definition():
    assert definition_of(eval("lambda: 1")) is None
    assert definition_of(dict) is None
