"""FTP servers, for reading. fsspec's back end has one connection, and lists a forbidden folder as an empty one."""

import ftplib
import posixpath
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import fsspec

from readers.errors import MissingError, StorageError
from readers.storage.retries import Health
from readers.storage.services.base import SILENCE_SECONDS, Info, NoRangesError, Service
from readers.storage.services.connections import Connections

_UNKNOWN_COMMAND = ("500", "502", "504")


class Client(Service):
    missing = "no such file or folder, or it may not be read"
    credentials = "FSSPEC_FTP_USERNAME and FSSPEC_FTP_PASSWORD"

    def __init__(self, protocol: str, host: str, health: Health) -> None:
        super().__init__(protocol, host, health)
        self._connections = Connections(self._connect, ftplib.FTP.close, (ftplib.error_perm, NoRangesError))

    def _connect(self) -> ftplib.FTP:
        url, settings = urlsplit(f"//{self.host}"), fsspec.config.conf.get("ftp", {})
        ftp = ftplib.FTP(timeout=SILENCE_SECONDS)
        try:
            ftp.connect(url.hostname or "", url.port or 21)
            user = unquote(url.username or "") or settings.get("username", "")
            ftp.login(user, unquote(url.password or "") or settings.get("password", ""))
        except BaseException:
            ftp.close()
            raise
        return ftp

    def info(self, path: str) -> Info:
        with self._connections.one() as ftp:
            return _info(ftp, path)

    def children(self, path: str) -> list[Info]:
        try:
            with self._connections.one() as ftp:
                ftp.cwd(path)
                return [_known(ftp, posixpath.join(path, name), facts) for name, facts in _listing(ftp)]
        except ftplib.error_perm as error:
            # One code stands for both absent and forbidden, and a forbidden folder must not pass for an empty one.
            raise PermissionError(f"the folder cannot be listed: {error}") from None

    def read(self, path: str, start: int, end: int) -> bytes:
        with self._connections.one() as ftp:
            ftp.voidcmd("TYPE I")
            try:
                transfer = ftp.transfercmd(f"RETR {path}", start or None)
            except ftplib.error_perm as error:
                if str(error).startswith(_UNKNOWN_COMMAND):
                    raise NoRangesError from None
                raise
            with transfer, transfer.makefile("rb") as file:
                data = file.read(end - start)
            with suppress(ftplib.error_temp):  # it complains of a transfer that is closed early
                ftp.voidresp()
            return data

    def download(self, path: str, file: str) -> None:
        with self._connections.one() as ftp, open(file, "wb") as opened:
            ftp.retrbinary(f"RETR {path}", opened.write, 1 << 20)

    @classmethod
    def explain(cls, error: Exception) -> StorageError | None:
        if not isinstance(error, ftplib.error_perm):
            return super().explain(error)
        return MissingError(cls.missing) if str(error).startswith("550") else cls.denied(error)


def _listing(ftp: ftplib.FTP) -> list[tuple[str, dict[str, str]]]:
    try:
        entries = list(ftp.mlsd())
    except ftplib.error_perm as error:
        if not str(error).startswith(_UNKNOWN_COMMAND):
            raise
        entries = [(name, {}) for name in ftp.nlst()]  # vsftpd, for one, gives only names
    return [
        (name, facts)
        for name, facts in entries
        if name not in (".", "..") and facts.get("type") not in ("cdir", "pdir")
    ]


def _known(ftp: ftplib.FTP, path: str, facts: dict[str, str]) -> Info:
    if facts.get("type") == "file" and "size" in facts:
        return {"name": path, "type": "file", "size": int(facts["size"]), "mtime": facts.get("modify")}
    return _info(ftp, path)


def _info(ftp: ftplib.FTP, path: str) -> Info:
    with suppress(ftplib.error_perm):
        ftp.cwd(path)
        return {"name": path, "type": "directory", "size": 0}
    ftp.voidcmd("TYPE I")
    info = {"name": path, "type": "file", "size": ftp.size(path)}
    with suppress(ftplib.error_perm):
        info["mtime"] = ftp.voidcmd(f"MDTM {path}").split()[-1]
    return info
