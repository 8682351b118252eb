"""Loaders that dsferry 1.0.0 pickled, as a checkpoint may hold them."""

from typing import Any

from readers.loading.cursor import Cursor
from readers.loading.local import LocalFeed
from readers.loading.order import Schedule
from readers.loading.ranks import Ranks


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Today's attributes, from that release's. Those of a subclass are kept."""
    old = dict(state)
    options = {name: old.pop(f"_{name}") for name in ("shuffle", "seed", "drop_last", "prefetch")}
    options |= {"shuffle_block": old.pop("_block"), "threads": old.pop("threads"), "weights": None, "processes": None}
    feed = LocalFeed(old.pop("dataset"), old.pop("batch_size"), **options)
    ranks, cursor = Ranks(old.pop("rank"), old.pop("world_size")), Cursor()
    epoch, position = old.pop("_epoch"), old.pop("_position")
    cursor.move(epoch, position)
    if old.pop("_pass"):
        rest = Schedule(len(feed), position, feed.batch_size, ranks.world_size, feed.drop_last)
        cursor.begin(epoch, rest).is_open = False
    # The lists of the torch and Keras loaders may name a field twice.
    fields = old.pop("_names", None) or old.pop("names", None) or list(old["_schema"])
    return old | {"feed": feed, "_ranks": ranks, "_cursor": cursor, "_fields": fields, "_transform": old["_steps"]}
