"""The subcommands that share a loader between processes."""

from typing import Any

import click

from convert.cli import flags


@click.command()
@click.argument("dataset")
@click.argument("address", default="ipc://dsferry.sock")
@click.option("--split", metavar="NAME", help="Needed if the dataset has several.")
@click.option("--batch-size", type=click.IntRange(1), default=256, show_default=True, help="For each client and rank.")
@click.option("--shuffle", is_flag=True, help="Give each epoch a new order.")
@click.option("--seed", type=int, default=0, show_default=True, help="Decides the order and the augmentation.")
@click.option("--drop-last", is_flag=True, help="Leave out a last step that is not full.")
@click.option("--transform", metavar="MODULE:NAME", help="A step or a list of steps, in a module or a .py file.")
@click.option("--field", "fields", multiple=True, metavar="NAME", help="Read only this field. Repeatable.")
@click.option("--threads", type=click.IntRange(1), help="Default: one for each core.")
@click.option("--processes", type=click.IntRange(1), help="In place of threads, for transforms written in Python.")
@click.option("--buffer", metavar="SIZE", help="The memory for batches. Default: 2GiB, or what the workers need.")
@click.option("--keys", metavar="DIR", help="A folder made by `dsferry keys`. A tcp address needs it.")
@click.option("--insecure", is_flag=True, help="Allow a loopback tcp address without keys. Any local user can connect.")
@click.option("--metrics", metavar="[HOST:]PORT", help="Serve Prometheus metrics, by default on 127.0.0.1.")
@flags.debug
def serve(dataset: str, address: str, **given: Any) -> int:
    """Make the batches of DATASET once, for any number of training processes. It runs until it is interrupted.

    ADDRESS is ipc://PATH or tcp://HOST:PORT, by default ipc://dsferry.sock. Read from it with
    readers.sharing.SharedLoader(ADDRESS).

    \b
    Example:
      dsferry serve data/photos ipc://train.sock --split train --shuffle --transform augment:steps
    """
    from convert.cli import printing
    from convert.commands import serve as serving

    with printing.Terminal() as terminal:
        serving.serve(dataset, address, terminal, **given)
    return 0


@click.command()
@click.argument("folder", metavar="DIR")
@flags.debug
def keys(folder: str) -> int:
    """Make the keys that `dsferry serve` and its clients need on a tcp address.

    \b
    Example:
      dsferry keys secrets/dsferry
    """
    from convert.cli import printing
    from readers.sharing import make_keys

    make_keys(folder)
    printing.say(f"Wrote server.key and client.key in {folder}. Both are secret.")
    printing.say(f"Servers need the first, with --keys. Clients need the second: SharedLoader(..., keys={folder!r}).")
    return 0
