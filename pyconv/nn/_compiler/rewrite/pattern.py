"""Matches trees of nodes."""

from collections.abc import Iterator, Mapping

from pyconv.nn._compiler.rewrite.editor import GraphEditor

# A string is a variable, which matches any value, and the same one at each occurrence. A float matches a constant.
# A tuple is a variable, an operator, and patterns for the node's first inputs. A list has alternatives.
type Pattern = str | float | tuple[str, str, *tuple[Pattern, ...]] | list[Pattern]
type Bindings = Mapping[str, str]  # Names of values, by variable.

_COMMUTATIVE_OPERATORS = ("Add", "Mul")


def find_matches(editor: GraphEditor, pattern: Pattern, name: str) -> Iterator[Bindings]:
    """Yields the bindings of each way in which the value `name` matches. The variable "_" is never bound."""
    return _match_value(editor, pattern, name, {})


def _match_value(editor: GraphEditor, pattern: Pattern, name: str, bindings: Bindings) -> Iterator[Bindings]:
    match pattern:
        case str():
            if pattern == "_":
                yield bindings
            elif bindings.get(pattern, name) == name:
                yield {**bindings, pattern: name}
        case list():
            for alternative in pattern:
                yield from _match_value(editor, alternative, name, bindings)
        case tuple():
            variable, op, *operands = pattern
            if node := editor.get_producer(name, op):
                for extended in _match_value(editor, variable, name, bindings):
                    yield from _match_inputs(editor, operands, node.inputs, extended)
                    if op in _COMMUTATIVE_OPERATORS:
                        yield from _match_inputs(editor, operands, node.inputs[::-1], extended)
        case _:
            if editor.get_scalar(name) == pattern:
                yield bindings


def _match_inputs(
    editor: GraphEditor, patterns: list[Pattern], names: tuple[str, ...], bindings: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield bindings
        return
    for extended in _match_value(editor, patterns[0], names[0], bindings):
        yield from _match_inputs(editor, patterns[1:], names[1:], extended)
