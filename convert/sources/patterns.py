"""A recipe's patterns: paths with wildcards and placeholders, matched within a limit on time."""

import re
import time
from typing import Any

import regex

from convert.sources.recipe import RecipeError, Rule
from readers import limits

# Between a container's path and the path of an array inside it.
INSIDE = ":/"
# Among the placeholders' values, the path without its {field}, which all items of one sample share.
REST = "the rest"
_TOKEN = re.compile(r"\\.|\{(?:\\.|[^{}\\])*\}|\*\*/|\*\*|\.\*$|:/|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", ".*": r"(?:\.[^./]+\.gz|(?<!\.nii)\.[^./]*)"}
_SECONDS_FOR_EACH_PATH = 2e-4


def escape(text: str) -> str:
    """A pattern that matches `text` alone."""
    return re.sub(r"[\\{}*|]|:(?=/)", r"\\\g<0>", text)


def expect_inside(text: str, place: str) -> None:
    if text.startswith(("/", "~/")) or ".." in re.split(r"[/\\]", text) or re.match(r"\w+://|[A-Z]:[/\\]", text):
        raise RecipeError(
            f"{place}: {text!r} points outside the source. Write a path inside it, or name a table with --labels."
        )


def expression(text: str, place: str) -> Any:
    # Repeats are unrolled when compiled, so nested counts could take all memory before any limit on time applies.
    repeats = 1
    for count in re.findall(r"\{(\d{1,9})", text):
        repeats *= max(int(count), 1)
    try:
        if repeats > 1_000_000 or len(text) > 100_000:
            raise regex.error("it is too large")
        return regex.compile(text, regex.DOTALL)
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
        raise RecipeError(f"{place}: {text[:200]!r} is not a regular expression: {error}.") from None


class Clock:
    """Runs searches, and stops a pattern that takes far longer than any should."""

    def __init__(self, place: str) -> None:
        self._place, self._left = place, limits.MATCH_SECONDS

    def run(self, search: Any, text: str) -> Any:
        began = time.monotonic()
        try:
            match = search(text, timeout=max(self._left, 0.001))
        except (TimeoutError, MemoryError):
            self._left, match = -1, None
        self._left += _SECONDS_FOR_EACH_PATH - (time.monotonic() - began)
        if self._left < 0:
            raise RecipeError(f"{self._place}: takes too long to match {text!r}. Write it with fewer wildcards.")
        return match


class Pattern:
    """`names` are its placeholders. If `ending` is set, that is all it asks of a name in a folder that it accepts."""

    def __init__(self, text: str, place: str, is_regex: bool = False) -> None:
        self.text, self.place, self._clock = text, place, Clock(place)
        self._file: Any = None
        self._folder: Any = None
        self.ending: str | None = None
        if is_regex:
            self._whole, self.opens = expression(text, place), INSIDE in text
        else:
            expect_inside(text, place)
            self._parse(_TOKEN.findall(re.sub(r"(^|/)\*\*$", r"\1**/*", text.removeprefix("./"))))
        self.folder_names: tuple[str, ...] = tuple(self._folder.groupindex) if self._folder else ()
        self.names: tuple[str, ...] = tuple(self._whole.groupindex)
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

    def _compiled(self, tokens: list[str]) -> Any:
        seen: set[str] = set()
        pieces = []
        for token in tokens:
            if token in ("{", "}"):
                raise RecipeError(
                    f"{self.place}: {self.text!r} has an unpaired {token}. For the character, write \\{token}."
                )
            name, colon, choices = token[1:-1].partition(":")
            if not token.startswith("{"):
                pieces.append(_plain(token))
            elif not re.fullmatch(r"[A-Za-z_]\w*", name) and (name or not colon):
                raise RecipeError(f"{self.place}: {token} is not a placeholder. Write {{name}}, or {{name:this|that}}.")
            elif name in seen:
                pieces.append(f"(?P={name})")
            else:
                inner = "".join(t if t == "|" else _plain(t) for t in _TOKEN.findall(choices)) if colon else "[^/]+"
                pieces.append(f"(?P<{name}>{inner})" if name else f"(?:{inner})")
                seen |= {name} - {""}
        return expression("".join(pieces), self.place)

    def _run(self, compiled: Any, text: str) -> dict[str, str] | None:
        match = self._clock.run(compiled.fullmatch, text)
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
    return _WILDCARDS.get(token) or regex.escape(token[1:] if token[0] == "\\" and token[1:] else token)
