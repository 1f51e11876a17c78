import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def target():
    """(1, 1, 12, 12, 12): two box lungs in which all four fissures occur."""
    labels = torch.zeros(12, 12, 12, dtype=torch.int16)
    labels[6:11, 1:11, 1:5], labels[1:6, 1:11, 1:5] = 1, 2
    labels[1:11, 1:6, 7:11], labels[6:11, 6:11, 7:11], labels[1:6, 6:11, 7:11] = 5, 3, 4
    return labels[None, None]


@pytest.fixture
def perfect(target):
    return 60 * torch.nn.functional.one_hot(target[:, 0].long(), 6).movedim(-1, 1).float()
