import gc

import pytest

from timed_envs.extras import require_extra


@pytest.mark.parametrize("set_collector", [gc.disable, gc.enable])
def test_a_missing_package_names_its_extra_and_the_collector_is_left_as_it_was(set_collector):
    set_collector()
    was_enabled = gc.isenabled()
    with pytest.raises(ModuleNotFoundError, match=r"absent, .*\[hf\]"), require_extra("hf"):
        import absent  # noqa: F401
    is_enabled = gc.isenabled()
    gc.enable()
    assert is_enabled == was_enabled
