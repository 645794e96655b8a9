"""The checks that every method passes, for your own. They need pytest, and no download."""

import pytest

pytest.register_assert_rewrite("fedmm.testing.contract")

from fedmm.testing.contract import MethodContract  # noqa: E402

__all__ = ["MethodContract"]
