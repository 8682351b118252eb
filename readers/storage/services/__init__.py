"""One module for each kind of server. They make single attempts at paths; `remote` takes URLs and tries again."""

import importlib

from readers.storage.services.base import Service

_MODULES = {
    "s3": ("s3", "s3a"),
    "gcs": ("gs", "gcs"),
    "azure": ("az", "abfs", "abfss"),
    "web": ("http", "https"),
    "sftp": ("sftp", "ssh"),
    "ftp": ("ftp",),
}


def service_for(protocol: str) -> type[Service]:
    name = next((name for name, protocols in _MODULES.items() if protocol in protocols), "generic")
    return importlib.import_module(f"{__name__}.{name}").Client
