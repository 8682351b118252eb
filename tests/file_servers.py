"""SFTP and FTP servers on loopback, and emulators of Google Cloud Storage and Azure."""

import base64
import getpass
import logging
import os
import shutil
import sys
import threading
from contextlib import contextmanager

from tests.s3_servers import free_port, serving
from tests.support import need, write

SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH')}:/usr/sbin")


@contextmanager
def openssh(home):
    """Gives USER@HOST:PORT. `home` gets the client's key, and the server's in its known_hosts."""
    host_key, key = (need("paramiko").ECDSAKey.generate() for _ in range(2))
    port = free_port()
    settings = {"ListenAddress": f"127.0.0.1:{port}", "HostKey": home / "host_key", "PidFile": "none"}
    settings |= {"AuthorizedKeysFile": home / "allowed", "StrictModes": "no", "Subsystem": "sftp internal-sftp"}
    settings |= {"PasswordAuthentication": "no", "KbdInteractiveAuthentication": "no"}
    files = {
        "sshd_config": "".join(f"{name} {value}\n" for name, value in settings.items()),
        "allowed": f"{key.get_name()} {key.get_base64()}\n",
        ".ssh/known_hosts": f"[127.0.0.1]:{port} {host_key.get_name()} {host_key.get_base64()}\n",
        ".ssh/config": f"Host *\nIdentityFile {home}/key\nHost nas\nHostName 127.0.0.1\nPort {port}\n",
    }
    write(home, files)
    host_key.write_private_key_file(home / "host_key")
    key.write_private_key_file(home / "key")
    if not os.geteuid():
        os.makedirs("/run/sshd", exist_ok=True)  # as root, it will not start without
    with serving([SSHD, "-D", "-e", "-f", home / "sshd_config"], port):
        yield f"{getpass.getuser()}@127.0.0.1:{port}"


@contextmanager
def ftp(folder, without=()):
    """Gives HOST:PORT, and the authorizer. `without` are commands that it does not know."""
    from pyftpdlib import authorizers, handlers, ioloop, servers

    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())

    class Handler(handlers.FTPHandler):
        authorizer = authorizers.DummyAuthorizer()
        proto_cmds = {name: facts for name, facts in handlers.FTPHandler.proto_cmds.items() if name not in without}  # noqa: RUF012
        auth_failed_timeout = 0

    Handler.authorizer.add_anonymous(str(folder))
    server, stop = servers.FTPServer(("127.0.0.1", 0), Handler, ioloop.IOLoop()), threading.Event()

    def serve():
        while not stop.is_set():
            server.serve_forever(0.02, blocking=False, handle_exit=False)
        server.close_all()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield f"127.0.0.1:{server.address[1]}", Handler.authorizer
    finally:
        stop.set()
        thread.join()


@contextmanager
def gcs(folder):
    """Gives the variables that lead gcsfs to it."""
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host", "127.0.0.1", "--port", str(port)]
    with serving([*command, "--in-memory"], port, cwd=folder):
        # gcsfs would ask for the bucket's type over gRPC, which the emulator does not speak.
        yield {
            "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}",
            "FSSPEC_GCS_TOKEN": "anon",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }


@contextmanager
def azure(folder):
    """Gives the variables that lead adlfs to Azurite."""
    port, key = free_port(), base64.b64encode(b"fake-key").decode()
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--skipApiVersionCheck"]
    with serving(command, port, cwd=folder, env=os.environ | {"AZURITE_ACCOUNTS": f"fake:{key}"}):
        account = f"AccountName=fake;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/fake"
        yield {"AZURE_STORAGE_CONNECTION_STRING": f"DefaultEndpointsProtocol=http;{account}"}
