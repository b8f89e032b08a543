import pytest

pytest.register_assert_rewrite("tests.compatibility.answers", "tests.compatibility.releases")
