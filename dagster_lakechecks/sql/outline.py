"""Any statement as DuckDB's tokenizer reads it. Its parser gives a tree of a SELECT alone."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, takewhile

import duckdb

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.forms import constant

# The parser takes these for spaces, and the tokenizer for letters. Offsets count bytes.
_SPACES = {
    code: " " * len(chr(code).encode())
    for code in (0xA0, *range(0x2000, 0x2010), 0x202F, 0x205F, 0x2060, 0x3000, 0xFEFF)
}
_MODIFIERS = ("or", "replace", "local", "temp", "temporary", "persistent", "recursive", "on")


@dataclass(frozen=True)
class Token:
    source: str
    """Its text, with the spaces and comments that follow it."""
    word: str
    """Folded. Empty for a string or a quoted name, so that neither is taken for a keyword."""
    is_string: bool
    depth: int
    """The parentheses around it."""

    @property
    def value(self) -> str:
        """The name or the string that it spells."""
        if self.word:
            return self.source[: len(self.word)]
        source = self.source.rstrip()
        if source[0] == source[-1] in "'\"" and source.count(source[0]) == 2:
            return source[1:-1]  # a statement can hold too many to ask the parser for each
        with suppress(InvalidRule, KeyError):  # a string of bits or bytes spells no text
            node = syntax.parse_expression(self.source)
            spelled = constant(node) if self.is_string else node["column_names"][0]
            if spelled is not None:
                return str(spelled)
        return source


Tokens = Sequence[Token]


@dataclass(frozen=True)
class Outline:
    """`ALTER TABLE s.t ADD x INT` has the verb `alter`, the kind `table`, and the name (s, t)."""

    verb: str
    kind: str = ""
    name: tuple[str, ...] = ()
    rest: Tokens = ()


def tokenize(sql: str) -> Tokens:
    return tuple(_tokens(sql))


def outline(sql: str) -> Outline:
    """Of one statement that parses."""
    return outline_of(tokenize(sql))


def outline_of(tokens: Tokens) -> Outline:
    tokens = _after_ctes(tokens)
    verb, kind, rest = word(tokens), "", tokens[1:]
    if verb in ("create", "drop", "alter", "comment"):
        while word(rest) in _MODIFIERS:
            rest = rest[1:]
        kind, rest = word(rest), rest[1:]
    elif verb in ("insert", "merge", "delete"):
        rest = after(rest, "from" if verb == "delete" else "into")
    elif verb not in ("update", "truncate") and not (verb == "copy" and _copies_in(rest)):
        return Outline(verb, rest=rest)
    rest = skip(rest, "binary", "table", "if exists", "if not exists", "only (", "only")
    name, rest = dotted_name(rest)
    return Outline(verb, kind, name, skip(rest, ")", "*"))


def word(tokens: Tokens, place: int = 0) -> str:
    return tokens[place].word if 0 <= place < len(tokens) else ""


def starts(tokens: Tokens, phrase: str) -> bool:
    return all(word(tokens, place) == wanted for place, wanted in enumerate(phrase.split()))


def skip(tokens: Tokens, *phrases: str) -> Tokens:
    """Without each of these optional phrases at the start, in their order."""
    for phrase in phrases:
        if starts(tokens, phrase):
            tokens = tokens[len(phrase.split()) :]
    return tokens


def after(tokens: Tokens, keyword: str) -> Tokens:
    """What follows a keyword that no parentheses enclose."""
    places = (place for place, t in enumerate(tokens) if t.word == keyword and not t.depth)
    return tokens[next(places, len(tokens)) + 1 :]


def dotted_name(tokens: Tokens) -> tuple[tuple[str, ...], Tokens]:
    """The parts of the name at the start, and what follows it."""
    end = 1
    while word(tokens, end) == ".":
        end += 2
    return tuple(token.value for token in tokens[:end:2]), tokens[end:]


def text(tokens: Tokens) -> str:
    return "".join(token.source for token in tokens if token.word != ";")


def view_parts(create: str) -> tuple[tuple[str, ...], str]:
    """The aliases and the select of `CREATE VIEW name (aliases) AS select;`."""
    head = list(takewhile(lambda token: token.word != "as", _tokens(create)))
    select = create[len(text(head)) + len("AS") :].strip().removesuffix(";")
    return tuple(token.value for token in head if token.depth and token.word != ","), select


def _copies_in(tokens: Tokens) -> bool:
    """Whether a COPY reads a file into a table."""
    return next((t.word for t in tokens if t.word in ("from", "to") and not t.depth), "") == "from"


def _tokens(sql: str) -> Iterator[Token]:
    spaced = sql.translate(_SPACES)
    given, plain, depth = sql.encode(), spaced.encode(), 0
    for (start, kind), (end, _) in pairwise([*duckdb.tokenize(spaced), (len(plain), None)]):
        source, is_string = given[start:end].decode(), kind == duckdb.token_type.string_const
        bare = plain[start:end].split()[0].partition(b"--")[0].partition(b"/*")[0].decode()
        folded = "" if is_string or bare.startswith('"') else fold(bare)
        depth -= folded == ")"
        yield Token(source, folded, is_string, depth)
        depth += folded == "("


def _after_ctes(tokens: Tokens) -> Tokens:
    while word(tokens) == ";":
        tokens = tokens[1:]
    if word(tokens) == "with":
        while (tokens := after(tokens, ")")) and word(tokens) in (",", "as", "using"):
            pass
    return tokens
