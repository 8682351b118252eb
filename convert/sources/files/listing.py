"""From the paths, globs and URLs that the user named to one tree of files."""

import errno
import glob
import math
import os
import re
from collections.abc import Sequence
from itertools import islice, takewhile

from braceexpand import braceexpand

from convert.sources.files.remote_listing import glob_url, list_remote, refuse_unfinished
from convert.sources.files.tree import Tree, without_junk
from convert.values.names import join
from readers.errors import DatasetError, storage_error
from readers.storage.urls import is_url, locate, redact

_RANGE = re.compile(r"\{(-?\d{1,99})\.\.(-?\d{1,99})")
_MOST_EXPANDED = 1_000_000


def expand(patterns: Sequence[str]) -> list[str]:
    """The absolute paths or URLs that the patterns stand for. A name that exists is taken literally."""
    found = []
    for pattern in map(locate, patterns):
        for name in [pattern] if os.path.lexists(pattern) else _expand_braces(pattern):
            if is_url(name):
                found += glob_url(name)
            elif os.path.exists(name):
                found.append(name)
            elif matches := glob.glob(name, recursive=True):
                found += matches
            else:
                raise DatasetError(f"{name}: no such file or folder. Check the path.")
    return sorted(set(found))


def _expand_braces(pattern: str) -> list[str]:
    # The library holds a whole range in memory before it gives the first name.
    if math.prod(abs(int(last) - int(first)) + 1 for first, last in _RANGE.findall(pattern)) <= _MOST_EXPANDED:
        escaped = re.sub(r"\{(\d{1,9})\.\.(\d{1,9})\}", _padded_as_first, pattern.replace("\\", "\\\\"))
        try:
            names = braceexpand(escaped)
        except ValueError:  # unbalanced: a lone brace is part of a name
            names = braceexpand(re.sub(r"(\{[^{}]*\})|[{}]", lambda match: match[1] or f"\\{match[0]}", escaped))
        if len(found := list(islice(names, _MOST_EXPANDED + 1))) <= _MOST_EXPANDED:
            return found
    raise DatasetError(f"{redact(pattern)}: the braces must stand for 1 to {_MOST_EXPANDED:,} names.")


def _padded_as_first(match: re.Match[str]) -> str:
    """`{00..100}` begins with 00, as the names that `%02d` gives do. The library would begin with 000."""
    first, last = match[1], str(int(match[2])).zfill(len(match[1]))
    ranges = f"{{{first}..{'9' * len(first)}}},{{{10 ** len(first)}..{last}}}"
    return f"{{{ranges}}}" if len(last) > len(first) else f"{{{first}..{last}}}"


def list_tree(patterns: Sequence[str], scratch: str) -> Tree:
    locations = expand(patterns)
    name = redact(locate(patterns[0])) + (f" and {len(patterns) - 1:,} more" if len(patterns) > 1 else "")
    if len({location.partition("://")[0] if is_url(location) else "" for location in locations}) > 1:
        raise DatasetError(f"{name}: paths and URLs of different kinds cannot make one split.")
    parents = [redact(location).replace(os.sep, "/").split("/")[:-1] for location in locations]
    shared = takewhile(lambda level: len(set(level)) == 1, zip(*parents, strict=False))
    tree = Tree(name, "/".join(level[0] for level in shared), scratch, {"": []})
    tops = [redact(location)[len(tree.root) + 1 :].replace(os.sep, "/") for location in locations]
    if len(set(tops)) < len(tops):
        raise DatasetError(f"{name}: some of these URLs differ only in their query. Download them under other names.")
    folders = (list_remote if is_url(locations[0]) else _list_local)(tree, locations, tops)
    return tree.inside(tops[0]) if folders == tops and len(tops) == 1 else tree


def _list_local(tree: Tree, locations: list[str], tops: list[str]) -> list[str]:
    """Fill `tree`, and return which of `tops` are folders."""
    folders = [top for top, location in zip(tops, locations, strict=True) if os.path.isdir(location)]
    for top in sorted(set(tops) - set(folders)):
        folder, _, file = top.rpartition("/")
        tree.add_folder(folder).append(file)
    for top in folders:
        tree.add_folder(top)
        _walk(tree, top)
    return folders


def _walk(tree: Tree, top: str) -> None:
    stack: list[tuple[str, frozenset[tuple[int, int]]]] = [(top, frozenset())]
    while stack:
        folder, ancestors = stack.pop()
        location = f"{tree.root}/{folder}"
        try:
            names, others = _scan(location, tree.warnings)
            names += [entry.name for entry in others if not os.path.exists(entry.path)]
            if inner := [entry.name for entry in others if entry.is_dir()]:  # as any folder above it has
                status = os.stat(location)
                if (identity := (status.st_dev, status.st_ino)) in ancestors:
                    tree.warnings.append(f"{location!r} links back to a folder above it, and was not followed")
                    continue
                ancestors |= {identity}
        except OSError as error:
            raise storage_error(location, error) from None
        refuse_unfinished(location, inner, names)
        count = len(names) + len(inner)
        tree.folders[folder], inner = without_junk(names), without_junk(inner)
        tree.junk += count - len(tree.folders[folder]) - len(inner)
        stack += [(join(folder, name), ancestors) for name in inner]


def _scan(location: str, warnings: list[str]) -> tuple[list[str], list[os.DirEntry[str]]]:
    """The names of a folder's files, and its other entries."""
    names: list[str] = []
    others = []
    with os.scandir(location) as entries:
        while True:
            try:
                for entry in entries:
                    if entry.is_file():
                        names.append(entry.name)
                    else:
                        others.append(entry)
                return names, others
            except OSError as error:
                if error.errno != errno.ELOOP:
                    raise
                warnings.append(f"{error.filename!r} is a link that leads round in a circle, and was ignored")
