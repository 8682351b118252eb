"""Finding out whether a path is on a network share."""

import os
import re

_NETWORK = re.compile(r"nfs\d?|cifs|smb3?|smbfs|fuse(\..*)?|9p|ceph|lustre|glusterfs|gpfs|beegfs")
MOUNT_TABLE = "/proc/self/mounts"


def network_filesystem(path: str) -> str | None:
    """The type of the file system that holds `path`, if it is NFS, SMB, FUSE or the like."""
    try:
        with open(MOUNT_TABLE, errors="surrogateescape") as table:
            mounts = [line.split()[1:3] for line in table]
    except OSError:
        return None
    path = os.path.realpath(path) + "/"
    longest, found = -1, ""
    for escaped, kind in mounts:
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped).rstrip("/")
        if path.startswith(point + "/") and len(point) >= longest:
            longest, found = len(point), kind
    return found if _NETWORK.fullmatch(found) else None
