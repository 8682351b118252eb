import os

import pytest
from hypothesis import HealthCheck, settings

from readers import kernels
from readers.formats import FORMATS
from tests import s3_servers
from tests.support import need

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# No test may find real credentials, ask a metadata service for them, or take itself for one rank of a job.
os.environ.update(s3_servers.environment(1) | {"TF_CPP_MIN_LOG_LEVEL": "2", "KERAS_BACKEND": "tensorflow"})
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or its import asks PyPI for the newest version
for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3", "RANK", "WORLD_SIZE", "RAY_ADDRESS"):
    os.environ.pop(name, None)


@pytest.fixture(params=list(FORMATS))
def to(request):
    """Each format in the registry."""
    if request.param == "parquet":
        need("pyarrow")
    return request.param


@pytest.fixture
def compiled():
    """The kernels. Without them the test is skipped; CI sets DSFERRY_KERNELS=compiled, so there it cannot be."""
    return kernels.compiled or pytest.skip("the kernels are not built")


@pytest.fixture(params=["compiled", "numpy"])
def either_path(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr(kernels, "compiled", None)
    else:
        request.getfixturevalue("compiled")


@pytest.fixture
def src(tmp_path):
    (tmp_path / "src").mkdir()
    return tmp_path / "src"


@pytest.fixture
def dst(tmp_path):
    return tmp_path / "dst"
