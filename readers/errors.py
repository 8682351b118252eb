"""The errors that dsferry raises."""

import errno


class DatasetError(Exception):
    """A dataset or source cannot be used as asked. The message names the file, the cause and the remedy."""


class DamagedError(DatasetError):
    """A stored file or value is not what was written."""

    def __init__(self, where: str, cause: str) -> None:
        super().__init__(where, cause)
        self.where = where
        self.cause = cause

    def __str__(self) -> str:
        remedy = "Run `dsferry verify` to list the damage, then restore the files or convert again with --overwrite."
        if self.where.endswith("manifest.json"):
            remedy = "Restore the file, or delete the dataset and convert again."
        return f"{self.where}: {self.cause}. {remedy}"


class StorageError(DatasetError):
    """Reading or writing failed for a reason other than the content: a full disk, a lost connection, a timeout."""


class MissingError(StorageError):
    """A file or object does not exist."""


class DeniedError(StorageError):
    """This user may not do that, or the storage is read-only."""


def storage_error(where: str, error: OSError) -> StorageError:
    """Restate an operating system error so that it names the file."""
    if isinstance(error, PermissionError) or error.errno == errno.EROFS:
        return DeniedError(f"{where}: {error.strerror or error}")
    kind = MissingError if isinstance(error, FileNotFoundError | NotADirectoryError) else StorageError
    return kind(f"{where}: {error.strerror or error}")
