"""From the paths, globs and URLs that the user named to one tree of files."""

import errno
import glob
import os
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import xxhash

from convert.sources.blobs import Blob
from convert.sources.tree import Tree, is_junk, join, without_junk
from readers import manifest
from readers.errors import DatasetError, MissingError, storage_error
from readers.storage import remote
from readers.storage.urls import is_url, locate, redact

_BRACES = re.compile(r"\{(?:(\d{1,9})\.\.(\d{1,9})|([^{}]*,[^{}]*))\}")
_MOST_EXPANDED = 1_000_000


def expand(patterns: Sequence[str]) -> list[str]:
    """The absolute paths or URLs that the patterns stand for. A name that exists is taken literally."""
    found = []
    for pattern in map(locate, patterns):
        for name in [pattern] if os.path.lexists(pattern) else _expand_braces(pattern):
            if is_url(name):
                found += _glob_url(name) if "*" in name and not name.startswith("http") else [name]
            elif os.path.exists(name):
                found.append(name)
            elif matches := glob.glob(name, recursive=True):
                found += matches
            else:
                raise DatasetError(f"{name}: no such file or folder. Check the path.")
    return sorted(set(found))


def _expand_braces(pattern: str) -> list[str]:
    names = [pattern]
    while match := _BRACES.search(names[0]):
        first, last, choices = match.groups()
        numbers = range(int(first), int(last) + 1) if choices is None else range(0)
        if not 0 < len(names) * (len(numbers) if choices is None else choices.count(",") + 1) <= _MOST_EXPANDED:
            raise DatasetError(f"{redact(pattern)}: the braces must stand for 1 to {_MOST_EXPANDED:,} names.")
        parts = [str(number).zfill(len(first)) for number in numbers] if choices is None else choices.split(",")
        names = [name.replace(match[0], part, 1) for name in names for part in parts]
    return names


def _glob_url(url: str) -> list[str]:
    prefix = url[: url.index("*")].rpartition("/")[0]

    def run(filesystem: Any, path: str) -> list[str]:
        return [prefix + name[len(path) :] for name in filesystem.glob(path + url[len(prefix) :])]

    matches = remote.call(prefix, run)
    if not matches:
        raise DatasetError(f"{redact(url)}: nothing matches. Check the pattern.")
    return matches


def list_tree(patterns: Sequence[str], scratch: str) -> Tree:
    locations = expand(patterns)
    name = redact(locate(patterns[0])) + (f" and {len(patterns) - 1:,} more" if len(patterns) > 1 else "")
    if len({location.partition("://")[0] if is_url(location) else "" for location in locations}) > 1:
        raise DatasetError(f"{name}: paths and URLs of different kinds cannot make one split.")
    parents = [redact(location).replace(os.sep, "/").split("/")[:-1] for location in locations]
    shared = takewhile(lambda level: len(set(level)) == 1, zip(*parents, strict=False))
    tree = Tree(name, "/".join(level[0] for level in shared), scratch, {"": []})
    tops = [redact(location)[len(tree.root) + 1 :].replace(os.sep, "/") for location in locations]
    if is_url(locations[0]):
        folders = _list_remote(tree, locations, tops)
    else:
        folders = [top for top, location in zip(tops, locations, strict=True) if os.path.isdir(location)]
        for top in sorted(set(tops) - set(folders)):
            folder, _, file = top.rpartition("/")
            tree.add_folder(folder).append(file)
        for top in folders:
            tree.add_folder(top)
            _walk(tree, top)
    return tree.inside(tops[0]) if folders == tops and len(tops) == 1 else tree


def _walk(tree: Tree, top: str) -> None:
    stack: list[tuple[str, frozenset[tuple[int, int]]]] = [(top, frozenset())]
    while stack:
        folder, ancestors = stack.pop()
        location = f"{tree.root}/{folder}"
        try:
            status = os.stat(location)
            if (identity := (status.st_dev, status.st_ino)) in ancestors:
                tree.warnings.append(f"{location!r} links back to a folder above it, and was not followed")
                continue
            names, others = _scan(location, tree.warnings)
            names += [entry.name for entry in others if not os.path.exists(entry.path)]
            inner = [entry.name for entry in others if entry.is_dir()]
        except OSError as error:
            raise storage_error(location, error) from None
        _refuse_unfinished(location, inner, names)
        count = len(names) + len(inner)
        tree.folders[folder], inner = without_junk(names), without_junk(inner)
        tree.junk += count - len(tree.folders[folder]) - len(inner)
        stack += [(join(folder, name), ancestors | {identity}) for name in inner]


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


def _refuse_unfinished(location: str, folders: Sequence[str], files: Sequence[str]) -> None:
    if manifest.WORK_FOLDER in folders and manifest.NAME not in files:
        raise DatasetError(f"{location}: this dataset is not finished. Run the command that was writing it again.")


def _list_remote(tree: Tree, locations: list[str], tops: list[str]) -> list[str]:
    """Fill `tree`, a level of folders at a time, and return which of `tops` are folders."""
    facts: dict[str, dict[str, dict[str, Any]]] = {}

    def note(path: str, info: dict[str, Any]) -> None:
        folder, _, name = path.rpartition("/")
        tree.add_folder(folder)
        facts.setdefault(folder, {})[name] = info

    def list_folder(folder: str) -> list[dict[str, Any]]:
        def run(filesystem: Any, path: str) -> list[dict[str, Any]]:
            return [info for info in filesystem.ls(path, detail=True) if info["name"].rstrip("/") != path.rstrip("/")]

        try:
            return remote.call(f"{tree.root}/{folder}", run)
        except MissingError:
            return []  # a folder that is only a marker

    level = []
    for location, top, info in zip(locations, tops, remote.concurrently(_describe, locations), strict=True):
        if info["type"] == "directory":
            level.append(top)
        elif info["type"] == "dataset":
            note(join(top, manifest.NAME), info)
        else:
            note(top, info)
            tree.members[top] = Blob(redact(location), location, info["size"] or 0)
    folders = [top for top in tops if top not in tree.members]
    while level:
        listings, parents, level = remote.concurrently(list_folder, level), level, []
        for folder, listing in zip(parents, listings, strict=True):
            tree.add_folder(folder)
            named = [(info["name"].rstrip("/").rpartition("/")[2], info) for info in listing]
            _refuse_unfinished(f"{tree.root}/{folder}", [name for name, _ in named], [name for name, _ in named])
            for name, info in named:
                if is_junk(name):
                    tree.junk += 1
                elif info["type"] == "directory" or info["name"].endswith("/"):
                    level += [join(folder, name)] if join(folder, name) not in level[-1:] else []
                else:
                    note(join(folder, name), info)
    for folder in tree.folders:
        infos = facts.get(folder, {})
        tree.folders[folder] = names = sorted(infos)
        versions = ascii([_version(infos[name]) for name in names]).encode()
        tree.status[folder] = np.array([infos[name]["size"] or 0 for name in names]), xxhash.xxh3_64_digest(versions)
    return folders


def _describe(url: str) -> dict[str, Any]:
    if url.startswith("http") and "?" not in url:
        try:  # a web server cannot be listed, but a converted dataset on one lists itself
            info = remote.call(f"{url}/{manifest.NAME}", lambda filesystem, path: filesystem.info(path))
            if manifest.is_ours(remote.read_range(f"{url}/{manifest.NAME}", 0, min(info["size"] or 0, 64))):
                return info | {"type": "dataset"}
        except DatasetError:
            pass
    try:
        return remote.call(url, lambda filesystem, path: filesystem.info(path))
    except MissingError as error:
        raise DatasetError(f"{error}. Check the URL.") from None


def _version(info: dict[str, Any]) -> list[Any]:
    keys = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime", "created")
    return [info["size"], str(next((info[key] for key in keys if info.get(key)), ""))]
