"""One loader feeding many processes, over ZeroMQ. Needs the `zmq` extra.

serve(readers.Loader(train, 256, shuffle=True), "ipc://train.sock")    # in one process
for batch in SharedLoader("ipc://train.sock"): ...                     # in any number of others
"""

from readers import extras

extras.require("zmq", "zmq")

from readers.sharing.client import SharedLoader  # noqa: E402
from readers.sharing.keys import make_keys  # noqa: E402
from readers.sharing.server import Server, serve  # noqa: E402

__all__ = ["Server", "SharedLoader", "make_keys", "serve"]
