"""CURVE keys: a folder with a file for servers and a file for clients. Each side accepts only the other's key."""

import os
import struct
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import zmq
from zmq.utils import z85

from readers.errors import DatasetError, storage_error

Folder = str | os.PathLike[str]
_KEY_CHARACTERS = 40
_MOST_BYTES = 1024
# The group may read, since that is how Kubernetes gives a secret to a pod that is not root.
_FORBIDDEN_MODE = 0o027


class Keys(NamedTuple):
    """One side's secret key and the other's public key, in Z85."""

    secret: bytes
    peer: bytes

    def __repr__(self) -> str:
        return "Keys(...)"


def make_keys(folder: Folder) -> None:
    """Write `server.key` and `client.key` into `folder`, for their owner alone. Keys that are there are kept."""
    paths = [Path(folder, f"{side}.key") for side in ("server", "client")]
    if present := [path for path in paths if os.path.lexists(path)]:
        raise DatasetError(f"{present[0]} exists, and keys are never replaced. Name another folder.")
    (server_public, server_secret), (client_public, client_secret) = zmq.curve_keypair(), zmq.curve_keypair()
    pairs = (server_secret, client_public), (client_secret, server_public)
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        for path, (secret, peer) in zip(paths, pairs, strict=True):
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(msgspec.json.encode({"secret": secret.decode(), "peer": peer.decode()}) + b"\n")
    except OSError as error:
        raise storage_error(os.fspath(folder), error) from None


def read_keys(folder: Folder, side: Literal["server", "client"]) -> Keys:
    path, remedy = Path(folder, f"{side}.key"), "Name a folder that `dsferry keys FOLDER` has made."
    try:
        with path.open("rb") as file:
            mode, text = os.fstat(file.fileno()).st_mode, file.read(_MOST_BYTES)
    except OSError as error:
        raise DatasetError(f"{path}: {error.strerror}. {remedy}") from None
    if mode & _FORBIDDEN_MODE:
        raise DatasetError(f"{path}: other users can read or change this secret key. Give it mode 600 with chmod.")
    try:
        stated = msgspec.json.decode(text, type=dict[str, str])
        keys = Keys(stated["secret"].encode(), stated["peer"].encode())
        if all(len(key) == _KEY_CHARACTERS and z85.encode(z85.decode(key)) == key for key in keys):
            return keys
    except (msgspec.DecodeError, KeyError, ValueError, struct.error):
        pass
    raise DatasetError(f"{path} is not a key file. {remedy}")


def secure_client(socket: "zmq.Socket[bytes]", keys: Keys) -> None:
    socket.curve_secretkey, socket.curve_publickey = keys.secret, zmq.curve_public(keys.secret)
    socket.curve_serverkey = keys.peer


class Gate:
    """Makes a server's socket encrypt, and admit only the clients' key. Without it, CURVE would admit any key.

    libzmq asks about each connection on `questions` (ZAP, ZeroMQ's RFC 27), and waits for `answer`.
    """

    def __init__(self, socket: "zmq.Socket[bytes]", keys: Keys) -> None:
        self._admitted = [b"CURVE", z85.decode(keys.peer)]
        self.questions = socket.context.socket(zmq.REP)
        self.questions.bind("inproc://zeromq.zap.01")
        socket.curve_server, socket.curve_secretkey, socket.zap_domain = True, keys.secret, b"dsferry"

    def answer(self) -> bool:
        """Whether the client was admitted."""
        version, number, _domain, _address, _identity, *credentials = self.questions.recv_multipart()
        is_admitted = credentials == self._admitted
        self.questions.send_multipart([version, number, b"200" if is_admitted else b"400", b"", b"", b""])
        return is_admitted
