import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from nnunet_lobe.method import attentive_cross_entropy


@given(seed=st.integers(0, 999), alpha=st.floats(0, 1))
def test_equations_1_to_3(seed, alpha):
    random = np.random.default_rng(seed)
    logits, target = 3 * random.normal(size=(2, 6, 3, 4, 5)), random.integers(6, size=(2, 1, 3, 4, 5))
    y = np.take_along_axis(softmax(logits, axis=1), target, axis=1)
    weight = (1 - y) * alpha + (1 - alpha)
    loss = attentive_cross_entropy(torch.tensor(logits), torch.tensor(target), alpha=alpha)
    assert loss.item() == pytest.approx(-(weight * np.log(y)).mean())


def test_the_weight_is_a_constant_by_default(target):
    logits = torch.randn(1, 6, 12, 12, 12, requires_grad=True)
    attentive_cross_entropy(logits, target, alpha=0.7).backward()
    y = logits.detach().softmax(1)
    truth = torch.zeros_like(y).scatter(1, target.long(), 1)
    expected = (1 - 0.7 * y.gather(1, target.long())) * (y - truth) / target.numel()
    torch.testing.assert_close(logits.grad, expected, atol=1e-9, rtol=1e-4)


def test_the_differentiated_weight_has_the_true_gradient():
    logits = torch.randn(1, 6, 2, 2, 2, dtype=torch.double, requires_grad=True)
    target = torch.randint(6, (1, 1, 2, 2, 2))
    assert torch.autograd.gradcheck(lambda x: attentive_cross_entropy(x, target, 1, differentiate_weight=True), logits)


def test_ignored_voxels_count_for_nothing(target):
    logits = torch.randn(1, 6, 12, 12, 12)
    expected = attentive_cross_entropy(logits[:, :, 4:], target[:, :, 4:], alpha=0.5)
    target[:, :, :4] = 6
    torch.testing.assert_close(attentive_cross_entropy(logits, target, alpha=0.5, ignore_label=6), expected)
    assert attentive_cross_entropy(logits, torch.full_like(target, 6), alpha=0.5, ignore_label=6) == 0


def test_bad_arguments_are_named(target, perfect):
    with pytest.raises(ValueError, match="alpha"):
        attentive_cross_entropy(perfect, target, alpha=2)
    with pytest.raises(ValueError, match=r"\(1, 1, 6, 12, 12\)"):
        attentive_cross_entropy(perfect, target[:, :, :6], alpha=0.5)
