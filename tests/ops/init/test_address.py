"""What `init` takes for a secret in a URL."""

import pytest

from graphfeed.ops.init.address import Address

OPAQUE = "Zk39fjs83kdLq02mvnx74hsyQ1"


@pytest.mark.parametrize(
    "rest", ["?api_key2=XX", "?token_v2=XX", "?pw=XX", f"?{OPAQUE}XX", ";jsessionid=XX", "?u=%2Fa%3Ftoken%3DXX"]
)
def test_a_secret_becomes_a_variable(rest):
    address = Address(f"http://127.0.0.1/items{rest}", "items")
    assert "XX" not in str(address.http)
    assert "XX" in str(address.secrets)


def test_filters_stay_as_they_are():
    address = Address("http://127.0.0.1/items?author=bo&projectKey=AB&sort_key=id", "items")
    assert address.params == {"author": "bo", "projectKey": "AB", "sort_key": "id"}
