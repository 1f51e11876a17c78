import numpy as np
import pytest
import torch
from nnunetv2.training.loss.compound_losses import DC_and_CE_loss
from nnunetv2.training.loss.dice import MemoryEfficientSoftDiceLoss

from nnunet_lobe.method import (
    FissureRegistration,
    LobeObjective,
    RegistrationLoss,
    attentive_cross_entropy,
    fissure_dice_loss,
    fissure_truth,
    generate_fissures,
    ramp,
)


@pytest.fixture(params=["dice", "registration"])
def objective(request):
    objective = LobeObjective(fissure_dice_loss if request.param == "dice" else RegistrationLoss(FissureRegistration()))
    objective.schedule(3, 5)
    return objective


def test_schedule():
    assert [ramp(epoch, 5) for epoch in range(5)] == [0, 0.25, 0.5, 0.75, 1]


def test_equation_9(objective, target):
    logits = torch.randn(1, 6, 12, 12, 12)
    y, truth = logits.softmax(1), np.eye(6)[target.flatten()].T
    flat = y.numpy().reshape(6, -1)
    dice = 1 - (2 * (flat * truth).sum(1) / (flat + truth).sum(1))[1:].mean()
    fissure = objective.fissure_loss(generate_fissures(y), fissure_truth(target)).item()
    expected = attentive_cross_entropy(logits, target, alpha=0.75).item() + dice + 0.75 * fissure
    assert objective(logits, target).total.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("batch_dice", [False, True])
def test_the_baseline_is_the_loss_of_nnunet(batch_dice):
    logits, target = torch.randn(2, 6, 8, 8, 8), torch.randint(7, (2, 1, 8, 8, 8))
    options = {"batch_dice": batch_dice, "smooth": 1e-5, "do_bg": False, "ddp": False}
    stock = DC_and_CE_loss(options, {}, ignore_label=6, dice_class=MemoryEfficientSoftDiceLoss)
    ours = LobeObjective(ignore_label=6, pool_batch=(lambda sums: sums.sum(0)) if batch_dice else None)
    torch.testing.assert_close(ours(logits, target).total, stock(logits, target) + 1)


def test_a_perfect_prediction_costs_nothing(objective, target, perfect):
    terms = objective(perfect, target)
    assert terms.total.item() == pytest.approx(0, abs=1e-5)
    assert terms.generated_mass / terms.true_mass == pytest.approx(1)


def test_a_patch_without_fissures(objective, target):
    logits = torch.randn(1, 6, 12, 12, 12, requires_grad=True)
    terms = objective(logits, torch.ones_like(target))
    terms.total.backward()
    assert terms.true_mass == 0
    assert terms.total.isfinite()
    assert logits.grad.isfinite().all()


def test_nothing_is_learnt_from_ignored_voxels(objective, target, perfect):
    objective.ignore_label = 6
    target[:, :, 6:, :8] = 6
    logits = torch.where(target == 6, 9 * torch.randn_like(perfect), perfect)
    assert objective(logits, target).total.item() == pytest.approx(0, abs=1e-5)
    logits = torch.randn_like(perfect).requires_grad_()
    objective(logits, target).total.backward()
    assert not (logits.grad * (target == 6)).any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_half_precision(objective, target, dtype, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    target = torch.nn.functional.interpolate(target.float(), scale_factor=6)  # sums overflow fp16
    logits = torch.randn(1, 6, 72, 72, 72).to(dtype)
    expected = objective(logits.float(), target).total.item()
    logits = logits.to(device).requires_grad_()
    with torch.autocast(device, dtype=dtype):
        loss = objective.to(device)(logits, target.to(device)).total
    loss.backward()
    assert loss.item() == pytest.approx(expected, rel=1e-4)
    assert logits.grad.isfinite().all()


def test_fissures_are_skipped_while_their_weight_is_zero(objective, target, perfect):
    objective.schedule(0, 5)
    assert objective(perfect, target).fissure is None
    assert objective.eval()(perfect, target).fissure is not None


def test_deep_supervision_applies_fissures_to_the_finest_scale(target):
    logits, targets = [torch.randn(1, 6, side, side, side) for side in (12, 6)], [target, target[..., ::2, ::2, ::2]]
    deep, plain = LobeObjective(fissure_dice_loss, scale_weights=(0.6, 0.4)), LobeObjective(fissure_dice_loss)
    for objective in (deep, plain):
        objective.schedule(1, 2)
    fine, coarse = map(plain, logits, targets)
    expected = 0.6 * (fine.ace + fine.dice) + 0.4 * (coarse.ace + coarse.dice) + fine.fissure
    torch.testing.assert_close(deep(logits, targets).total, expected)
