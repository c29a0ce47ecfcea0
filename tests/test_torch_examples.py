"""The example models learn, step for step as their plain-PyTorch twins do."""

import pytest

from examples import spatial_transformer, swin_block
from tests.torch_cases import on_each_device


@on_each_device
@pytest.mark.parametrize(("example", "tolerance"), [(swin_block, 1e-5), (spatial_transformer, 1e-9)])
def test_losses_fall_and_match_the_twin(device, example, tolerance):
    ours, plain = example.main(device)
    assert ours == pytest.approx(plain, rel=tolerance)
    assert ours[-1] < 0.7 * ours[0]
