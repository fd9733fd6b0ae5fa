from tests.avro.registry import registry_fixture  # noqa: F401
from tests.sources.http.mock_http import bench_fixture  # noqa: F401
