import gc
import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

from readers import kernels
from readers.formats import FORMATS
from readers.storage import remote, retries
from tests import s3_servers
from tests.support import need

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# No test may find real credentials, ask a metadata service for them, or take itself for one rank of a job.
os.environ.update(s3_servers.environment(1) | {"TF_CPP_MIN_LOG_LEVEL": "2", "KERAS_BACKEND": "tensorflow"})
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or its import asks PyPI for the newest version
os.environ["USE_TF"] = "0"  # transformers 4 would import TensorFlow, and refuse Keras 3
# A request that keeps failing gets six quick tries.
os.environ |= {"DSFERRY_RETRY_SECONDS": "0", "NO_GCE_CHECK": "true"}
os.environ.pop("AWS_MAX_ATTEMPTS", None)
retries.FIRST_WAIT = 0.001
for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3", "RANK", "WORLD_SIZE", "RAY_ADDRESS"):
    os.environ.pop(name, None)


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """The frameworks leave millions of objects, which every full collection would go over again."""
    gc.collect()
    gc.freeze()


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


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """A proxy in front of an S3 server, and a client that goes past the proxy."""
    s3fs = need("s3fs")
    need("moto")
    with getattr(s3_servers, os.environ.get("S3_SERVER", "moto"))(tmp_path_factory.mktemp("s3")) as port:
        client = s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{port}", use_listings_cache=False)
        yield s3_servers.Proxy(port).start(), client


@pytest.fixture
def proxy(s3_server, monkeypatch):
    proxy = s3_server[0]
    proxy.fault, proxy.latency, proxy.received = lambda method, path: None, 0, 0
    proxy.requests.clear()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.port}")
    yield proxy
    remote.forget_servers()


@pytest.fixture
def s3(s3_server):
    return s3_server[1]


@pytest.fixture
def bucket(s3, proxy):
    s3.mkdir(name := f"test-{uuid.uuid4().hex}")
    return f"s3://{name}"
