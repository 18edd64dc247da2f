"""The faster means of training on a CPU, against torch's own functions."""

import pytest
import torch
import torch.nn.functional as F

from darknet_py import Network
from darknet_py.layers import kernels
from support.toys import POOL, conv, linear, toy_cfg


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def normalised(function, x, dtype):
    """The output, the rolling statistics and the three gradients."""
    scale, shift, mean, variance = noise(4, x.shape[1]).abs().to(dtype)
    leaves = [each.clone().requires_grad_() for each in (x, scale, shift)]
    y = function(leaves[0], mean, variance, *leaves[1:])
    gradient = (noise(*x.shape).flip(0) + 1 + x / 4).bfloat16().to(x.dtype)
    return y, mean.clone(), variance.clone(), *torch.autograd.grad(y, leaves, gradient)


@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("channels", [1, 4, 12, 24, 72])
def test_batch_norm_of_ragged_channels(channels, dtype, tolerance):
    stripes = torch.arange(64) % 2 * 3  # so that joined pixels differ in their statistics
    x = channels_last((noise(2, channels, 2048 // channels + 1, 64) * 2 + stripes).to(dtype))
    ours = normalised(lambda *arrays: kernels.batch_norm(*arrays, 0.1, 1e-5), x, torch.float32)
    exact = normalised(lambda *arrays: F.batch_norm(*arrays, True, 0.1, 1e-5), x.double(), torch.float64)
    assert "Permute" in ours[0].grad_fn.name() and ours[0].dtype == dtype
    for found, expected in zip(ours, exact):
        torch.testing.assert_close(found.double(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("probability", [0, 0.15, 0.9])
@pytest.mark.parametrize("arrange", [channels_last, lambda x: x[:, ::2], lambda x: x.flatten(1)])
def test_dropout_keeps_its_share_and_the_mean(probability, arrange):
    x = arrange(torch.ones(3, 21, 101, 101)).requires_grad_()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        y = kernels.dropout(x, probability)
    assert y.max().item() == pytest.approx(1 / (1 - probability))
    assert (y == 0).flatten(1).float().mean(1).tolist() == pytest.approx([probability] * 3, abs=0.005)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_a_strided_depthwise_layer_learns_in_float32():
    x, weight = channels_last(noise(2, 8, 9, 9).bfloat16()).requires_grad_(), noise(8, 1, 3, 3)
    with torch.autocast("cpu", torch.bfloat16):
        y = kernels.conv2d(x, weight, None, (2, 2), 1, 1, 8)
    assert torch.equal(y, F.conv2d(x.float(), weight, None, 2, 1, 1, 8).bfloat16())


def test_rounding_keeps_the_small_part_of_a_gradient_that_comes_through_the_mean():
    """Each channel's gradient sums to 0. Were the mean's part rounded away, it would sum as the incoming one does."""
    x = channels_last(noise(8, 8, 160, 160).bfloat16()).requires_grad_()
    incoming, scale = (noise(8, 8, 160, 161)[..., 1:] + 0.001).bfloat16(), torch.linspace(0.6, 1.9, 8)
    kernels.batch_norm(x, torch.zeros(8), torch.ones(8), scale, torch.zeros(8), 0.1, 1e-5).backward(incoming)
    assert x.grad.float().sum((0, 2, 3)).norm() < 0.05 * incoming.float().sum((0, 2, 3)).norm()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_compiled_network_has_the_same_gradients():
    layers = f"{conv(8)} {POOL} {conv(128)} [maxpool] size=2 stride=1 {conv(128)} {linear(9)} [yolo] classes=4"
    network = Network.from_cfg(toy_cfg(layers)).to(memory_format=torch.channels_last)
    images = channels_last(noise(2, 3, 128, 128))
    plain, compiled = (
        torch.autograd.grad(run(images)[0].square().mean(), network.layers[0].weight)[0]
        for run in (network, torch.compile(network))
    )
    assert (plain - compiled).norm() < 1e-2 * plain.norm()


@pytest.mark.parametrize("channels, strides, padding", [(3, (2, 2), 0), (7, (8, 3), 0), (12, (2, 2), 1)])
def test_a_narrow_strided_1x1_convolution_has_the_right_gradients(channels, strides, padding):
    """Torch's own backward pass crashes on these, with AVX2."""
    x = channels_last(noise(8, channels, 64, 64)).requires_grad_()
    weight = channels_last(noise(6, channels, 1, 1)).requires_grad_()
    ours = kernels.conv2d(x, weight, None, strides, padding, 1, 1)
    exact = F.conv2d(x.double(), weight.double(), None, strides, padding)
    for found, expected in zip(*(torch.autograd.grad(y.square().mean(), (x, weight)) for y in (ours, exact))):
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
