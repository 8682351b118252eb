"""A recipe's patterns: paths with wildcards and placeholders, matched within a limit on time."""

import math
import re
import time
from functools import cached_property, partial
from typing import Any

from convert.sources.recipe import RecipeError, Rule
from readers import limits

# Between a container's path and the path of an array inside it.
INSIDE = ":/"
# Among the placeholders' values, the path without its {field}, which all items of one sample share.
REST = "the rest"
_TOKEN = re.compile(r"\\.|\{(?:\\.|[^{}\\])*\}|\*\*/|\*\*|\.\*$|:/|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", ".*": r"(?:\.[^./]+\.gz|(?<!\.nii)\.[^./]*)"}
_SECONDS_FOR_EACH_PATH = 2e-4
_LONGEST, _MOST_TRIES = 100_000, 10**8


def escape(text: str) -> str:
    """A pattern that matches `text` alone."""
    return re.sub(r"[\\{}*|]|:(?=/)", r"\\\g<0>", text)


def expect_inside(text: str, place: str) -> None:
    if text.startswith(("/", "~/")) or ".." in re.split(r"[/\\]", text) or re.match(r"\w+://|[A-Z]:[/\\]", text):
        raise RecipeError(
            f"{place}: {text!r} points outside the source. Write a path inside it, or name a table with --labels."
        )


class Expression:
    """A regular expression that is stopped if it takes far longer than any should.

    Text of up to `safe_length` characters is known not to take long. It goes to `re`, which cannot be stopped but is
    eight times as fast.
    """

    def __init__(self, text: str, place: str, safe_length: int = 0) -> None:
        self._text, self._place, self._safe_length, self._left = text, place, safe_length, limits.MATCH_SECONDS
        # Repeats are unrolled when compiled, so nested counts could take all memory before any limit on time applies.
        repeats = math.prod(max(int(count), 1) for count in re.findall(r"\{(\d{1,9})", text[:_LONGEST]))
        if repeats > 1_000_000 or len(text) > _LONGEST:
            raise RecipeError(f"{place}: {text[:200]!r} is too large. Write it more simply.")
        self._quick = re.compile(text, re.DOTALL) if safe_length else self._stoppable
        self.names, self.groups = tuple(self._quick.groupindex), self._quick.groups

    @cached_property
    def _stoppable(self) -> Any:
        import regex

        try:
            return regex.compile(self._text, regex.DOTALL)
        except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
            raise RecipeError(f"{self._place}: {self._text[:200]!r} is not a regular expression: {error}.") from None

    def find(self, text: str, whole: bool = True) -> re.Match[str] | None:
        method = "fullmatch" if whole else "search"
        if len(text) <= self._safe_length:
            search = getattr(self._quick, method)
        else:
            search = partial(getattr(self._stoppable, method), timeout=max(self._left, 0.001))
        began = time.monotonic()
        try:
            match = search(text)
        except (TimeoutError, MemoryError):
            self._left, match = -1, None
        self._left += _SECONDS_FOR_EACH_PATH - (time.monotonic() - began)
        if self._left < 0:
            raise RecipeError(f"{self._place}: takes too long to match {text!r}. Write it with fewer wildcards.")
        return match


class Pattern:
    """`names` are its placeholders. If `ending` is set, that is all it asks of a name in a folder that it accepts."""

    def __init__(self, text: str, place: str, is_regex: bool = False) -> None:
        self.text, self.place = text, place
        self._file: Expression | None = None
        self._folder: Expression | None = None
        self.ending: str | None = None
        if is_regex:
            self._whole, self.opens = Expression(text, place), INSIDE in text
        else:
            expect_inside(text, place)
            self._parse(_TOKEN.findall(re.sub(r"(^|/)\*\*$", r"\1**/*", text.removeprefix("./"))))
        self.folder_names: tuple[str, ...] = self._folder.names if self._folder else ()
        self.names: tuple[str, ...] = self._whole.names
        if "field" in self.names:
            self.names, self.ending = (*self.names, REST), None

    def _parse(self, tokens: list[str]) -> None:
        self._whole, self.opens = self._compiled(tokens), INSIDE in tokens
        if self.opens:
            self._file = self._compiled(tokens[: tokens.index(INSIDE)])
            return
        cut = max((at + 1 for at, token in enumerate(tokens) if token in ("/", "**/")), default=0)
        name = "".join(tokens[cut:])
        if "**" not in name and "/" not in name:
            self._folder = self._compiled(tokens[:cut])
            self.ending = name[1:] if re.fullmatch(r"\*(\.[A-Za-z0-9]+)?", name) else None

    @classmethod
    def of(cls, rule: Rule, place: str) -> "Pattern":
        key = next((key for key in ("regex", "table") if getattr(rule, key)), "match")
        return cls(rule.pattern, f"{place} `{key}`", bool(rule.regex))

    def _compiled(self, tokens: list[str]) -> Expression:
        seen: set[str] = set()
        pieces = []
        for token in tokens:
            if token in ("{", "}"):
                raise RecipeError(
                    f"{self.place}: {self.text!r} has an unpaired {token}. For the character, write \\{token}."
                )
            pieces.append(self._placeholder(token, seen) if token.startswith("{") else _plain(token))
        return Expression("".join(pieces), self.place, _safe_length(tokens))

    def _placeholder(self, token: str, seen: set[str]) -> str:
        name, colon, choices = token[1:-1].partition(":")
        if not name.isidentifier() and (name or not colon):
            raise RecipeError(f"{self.place}: {token} is not a placeholder. Write {{name}}, or {{name:this|that}}.")
        if name and name in seen:
            return f"(?P={name})"
        seen.add(name)
        inner = "".join(own if own == "|" else _plain(own) for own in _TOKEN.findall(choices)) if colon else "[^/]+"
        return f"(?P<{name}>{inner})" if name else f"(?:{inner})"

    def _run(self, compiled: Expression, text: str) -> dict[str, str] | None:
        match = compiled.find(text)
        if match is None:
            return None
        values = match.groupdict("")
        if "field" in values:
            values[REST] = text[: match.start("field")] + text[match.end("field") :]
        return values

    def match(self, path: str) -> dict[str, str] | None:
        """The placeholders' values."""
        return self._run(self._whole, path)

    def match_folder(self, prefix: str) -> dict[str, str] | None:
        """None if no file of this folder can match. `prefix` is empty, or ends in a slash."""
        return {} if self._folder is None else self._run(self._folder, prefix)

    def may_open(self, path: str) -> bool:
        """Whether it can match an array inside this container."""
        return self.opens and (self._file is None or self._run(self._file, path) is not None)


def _plain(token: str) -> str:
    return _WILDCARDS.get(token) or re.escape(token[1:] if token[0] == "\\" and token[1:] else token)


def _safe_length(tokens: list[str]) -> int:
    """At worst, a match tries each choice with each length of each wildcard."""
    placeholders = [token for token in tokens if token.startswith("{")]
    choices = math.prod(token.count("|") + 1 for token in placeholders)
    wildcards = sum(token in _WILDCARDS for token in tokens)
    wildcards += sum(token.count("*") if ":" in token else 1 for token in placeholders)
    return int((_MOST_TRIES // choices) ** (1 / max(wildcards, 1)))
