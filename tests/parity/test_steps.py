"""Six iterations of the real training step against Darknet's."""

import pytest

from support import recordings
from support.parity import assert_steps_match


@pytest.mark.parametrize("name", recordings.STEPS)
def test_training_reaches_darknets_weights(name):
    assert_steps_match(name)
