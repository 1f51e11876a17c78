import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.nn import functional as F

from nnunet_lobe.method import fissure_truth, generate_fissures, pooling_size
from nnunet_lobe.method.dilation import dilate

PAIRS = [(1, 2), (3, 4), (3, 5), (4, 5)]
sizes = st.tuples(*[st.sampled_from([1, 3, 5])] * 3)
shapes = st.tuples(*[st.integers(1, 6)] * 3)


@given(seed=st.integers(0, 999), size=sizes, shape=shapes)
def test_equations_4_to_6(seed, size, shape):
    y = np.moveaxis(np.random.default_rng(seed).dirichlet([0.3] * 6, shape), -1, 0)
    mp = [ndimage.maximum_filter(channel, size, mode="nearest") for channel in y]
    z = np.array([mp[i] * mp[ii] for i, ii in PAIRS])
    z = np.concatenate([np.prod(1 - z, axis=0, keepdims=True), z])
    np.testing.assert_allclose(generate_fissures(torch.tensor(y)[None], kernel_size=size)[0], z / z.sum(0), atol=1e-12)


def test_truth_is_where_dilated_lobes_meet(target):
    truth = fissure_truth(target)[0].numpy()
    grown = [ndimage.binary_dilation(target[0, 0] == lobe, np.ones((3, 3, 3))) for lobe in range(6)]
    for fissure, (i, ii) in enumerate(PAIRS, start=1):
        assert truth[fissure].any()
        np.testing.assert_array_equal(truth[fissure] > 0, grown[i] & grown[ii])
    np.testing.assert_allclose(truth.sum(0), 1, atol=1e-6)


def test_lobes_may_be_in_other_channels(target):
    renumbered = torch.tensor([0, 6, 3, 2, 5, 1])[target.long()]
    assert torch.equal(fissure_truth(renumbered, lobe_channels=(6, 3, 2, 5, 1)), fissure_truth(target))


@given(seed=st.integers(0, 999), size=sizes, shape=shapes)
def test_dilation_has_the_gradient_of_max_pooling(seed, size, shape):
    values, upstream = torch.tensor(np.random.default_rng(seed).random((2, 1, 2, *shape)))
    values.requires_grad_()
    reference = F.max_pool3d(values, size, 1, [side // 2 for side in size])
    ours, theirs = (torch.autograd.grad(out, values, upstream)[0] for out in (dilate(values, size), reference))
    torch.testing.assert_close(ours, theirs)


def test_ties_neither_lose_nor_multiply_gradient():
    values = torch.randint(2, (1, 1, 5, 5, 5)).float().requires_grad_()
    dilate(values, 3).sum().backward()
    assert values.grad.sum() == 125


def test_gradient():
    logits = torch.randn(1, 6, 3, 3, 3, dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: generate_fissures(x.softmax(1)), logits, fast_mode=True)


def test_pooling_size_follows_the_spacing():
    assert pooling_size((1, 1, 1)) == (3, 3, 3)
    assert pooling_size((5, 0.5, 0.7)) == (3, 5, 3)


def test_bad_arguments_are_named(perfect):
    with pytest.raises(ValueError, match="odd"):
        generate_fissures(perfect, kernel_size=4)
    with pytest.raises(ValueError, match=r"\(1, 5, 12, 12, 12\)"):
        generate_fissures(perfect[:, 1:])
