from tests.sources.http.mock_http import bench_fixture  # noqa: F401
