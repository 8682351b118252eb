"""Listing and globbing at a URL. A listing that fails is an error, never an empty folder."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from glob import escape
from typing import Any

import numpy as np
import xxhash

from convert.sources.files.blobs import Blob
from convert.sources.files.tree import Status, Tree, is_junk
from convert.values.names import join
from readers import manifest
from readers.errors import DatasetError, MissingError
from readers.storage import remote
from readers.storage.urls import redact


def refuse_unfinished(location: str, folders: Sequence[str], files: Sequence[str]) -> None:
    if manifest.WORK_FOLDER in folders and manifest.NAME not in files:
        raise DatasetError(f"{location}: this dataset is not finished. Run the command that was writing it again.")


def _children(url: str) -> list[tuple[str, bool, dict[str, Any]]]:
    """Each entry's name, whether it is a folder, and what is known of it."""

    def run(service: Any, path: str) -> list[dict[str, Any]]:
        entries = service.children(path)
        if any(info["type"] == "directory" and info["name"] == f"{path.rstrip('/')}/" for info in entries):
            raise DatasetError(
                f"{redact(url)}//: some keys have a doubled slash, and so are in no folder. Rename them."
            )
        # Some tools mark a folder with an empty object of the same name.
        folders = {info["name"].rstrip("/") for info in entries if info["type"] == "directory"}
        kept = [info for info in entries if info["type"] == "directory" or info["size"] or info["name"] not in folders]
        return [info for info in kept if info["name"].rstrip("/") != path.rstrip("/")]

    try:
        entries = remote.call(url, run)
    except MissingError:
        return []  # a folder that is only a marker
    return [
        (info["name"].rstrip("/").rpartition("/")[2], info["type"] == "directory" or info["name"].endswith("/"), info)
        for info in entries
    ]


def glob_url(url: str) -> list[str]:
    """What `url` stands for, as a local pattern would. fsspec's own glob passes over folders that it fails to list."""
    parts = url.split("/")
    first = next((at for at in range(3, len(parts)) if escape(parts[at]) != parts[at]), None)
    if first is None or url.startswith("http"):
        return [url]
    found = ["/".join(parts[:first])]
    for at in range(first, len(parts)):
        last = at == len(parts) - 1
        found = _descendants(found) if parts[at] == "**" else found
        if parts[at] != "**" or last:
            found = _matching(found, "*" if parts[at] == "**" else parts[at], only_folders=not last)
    if not found:
        raise DatasetError(f"{redact(url)}: nothing matches. Check the pattern.")
    return found


def _matching(folders: list[str], pattern: str, only_folders: bool) -> list[str]:
    found = []
    for folder, children in zip(folders, remote.concurrently(_children, folders), strict=True):
        names = [name for name, is_folder, _ in children if is_folder or not only_folders]
        shown = [name for name in names if pattern.startswith(".") or not name.startswith(".")]
        # A name that exists is taken literally.
        matches = [pattern] if pattern in names else [name for name in shown if fnmatchcase(name, pattern)]
        found += [f"{folder}/{name}" for name in dict.fromkeys(matches)]
    return found


def _descendants(folders: list[str]) -> list[str]:
    return folders + _descendants(_matching(folders, "*", only_folders=True)) if folders else []


def list_remote(tree: Tree, locations: list[str], tops: list[str]) -> list[str]:
    """Fill `tree`, a level of folders at a time, and return which of `tops` are folders."""
    facts: dict[str, dict[str, dict[str, Any]]] = {}

    def note(path: str, info: dict[str, Any]) -> None:
        folder, _, name = path.rpartition("/")
        tree.add_folder(folder)
        facts.setdefault(folder, {})[name] = info

    level = []
    for location, top, info in zip(locations, tops, remote.concurrently(_describe, locations), strict=True):
        if info["type"] == "directory":
            _refuse_password(location)
            level.append(top)
        elif info["type"] == "dataset":
            note(join(top, manifest.NAME), info)
        else:
            note(top, info | {"query": location.partition("?")[2] if location.startswith("http") else ""})
            tree.members[top] = Blob(redact(location), location, info["size"] or 0)
    folders = [top for top in tops if top not in tree.members]
    while level:
        listings, parents, level = remote.concurrently(_children, [f"{tree.root}/{f}" for f in level]), level, []
        for folder, listing in zip(parents, listings, strict=True):
            inner, files = _sort_out(tree, folder, listing)
            level += inner
            facts.setdefault(folder, {}).update(files)
    _fill(tree, facts)
    return folders


def _sort_out(
    tree: Tree, folder: str, listing: list[tuple[str, bool, dict[str, Any]]]
) -> tuple[list[str], dict[str, dict[str, Any]]]:
    """Add `folder` to `tree`. Returns the paths of the folders in it, and what is known of its files by name."""
    tree.add_folder(folder)
    names = [name for name, _, _ in listing]
    refuse_unfinished(f"{tree.root}/{folder}", names, names)
    inner, files = [], {}
    for name, is_folder, info in listing:
        if is_junk(name):
            tree.junk += 1
        elif info.get("loops"):
            tree.warnings.append(f"{info['name']!r} links back to a folder above it, and was not followed")
        elif is_folder:
            inner.append(join(folder, name))
        else:
            files[name] = info
    return list(dict.fromkeys(inner)), files


def _fill(tree: Tree, facts: dict[str, dict[str, dict[str, Any]]]) -> None:
    for folder in tree.folders:
        infos = facts.get(folder, {})
        tree.folders[folder] = names = sorted(infos)
        told = [_version(infos[name]) for name in names]
        versions = [xxhash.xxh3_64_intdigest(ascii(own).encode()) if own[1] else 0 for own in told]
        sizes = np.array([infos[name]["size"] or 0 for name in names])
        tree.status[folder] = Status(sizes, np.array(versions, np.uint64), xxhash.xxh3_64_digest(ascii(told).encode()))


def _describe(url: str) -> dict[str, Any]:
    if url.startswith("http") and "?" not in url:
        try:  # a web server cannot be listed, but a converted dataset on one lists itself
            info = remote.call(f"{url}/{manifest.NAME}", lambda service, path: service.info(path))
            if manifest.is_ours(remote.read_range(f"{url}/{manifest.NAME}", 0, min(info["size"] or 0, 64))):
                return info | {"type": "dataset"}
        except DatasetError:
            pass
    try:
        info = remote.call(url, lambda service, path: service.info(path))
    except MissingError as error:
        raise DatasetError(f"{error}. Check the URL.") from None
    may_be_marker = info["type"] == "file" and info["size"] == 0 and remote.kind_of(url).has_markers
    return info | {"type": "directory"} if may_be_marker and _children(url) else info


def _refuse_password(url: str) -> None:
    """The files in a folder are named without it, so they could not be read."""
    if redact(url) != url:
        setting = f"FSSPEC_{url.partition(':')[0].upper()}_PASSWORD"
        raise DatasetError(f"{redact(url)}: a folder's URL cannot hold a password. Set {setting} instead.")


def _version(info: dict[str, Any]) -> list[Any]:
    keys = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime", "created")
    # A query may choose the file. It may also be a signature that changes each time, but then there is an ETag.
    query = "" if info.get("ETag") else info.get("query", "")
    return [info["size"], str(next((info[key] for key in keys if info.get(key)), "")), query]
