"""The nine official clients against the demo agent."""

import pytest

from harness import BINDINGS, SDKS, check_client


@pytest.mark.parametrize("binding", BINDINGS)
@pytest.mark.parametrize("sdk", SDKS, ids=str)
def test_official_client_passes_every_scenario(demo_url, sdk, binding):
    check_client(sdk, demo_url, binding)
