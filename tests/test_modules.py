"""`compare_modules` on plain PyTorch models."""

import copy

import pytest
import torch
from torch import nn

import maml_analysis as ma


@pytest.fixture
def nets():
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(1, 3, 3),
        nn.ReLU(inplace=True),
        nn.BatchNorm2d(3),
        nn.Dropout(),
        nn.Flatten(),
    )
    first = nn.Sequential(*layers, nn.Linear(48, 5))
    second = copy.deepcopy(first)
    second[5].weight.data.normal_()
    return first, second, torch.randn(100, 1, 6, 6)


def test_only_the_changed_layer_differs_and_the_models_are_untouched(nets):
    first, second, images = nets
    table = ma.compare_modules(first, second, images.numpy(), measures="relative_change")
    assert table.query("value > 0")["layer"].tolist() == ["5"]
    assert len(table) == 6
    assert all(module.training and not module._forward_hooks for module in first.modules())
    assert not first[2].running_mean.any()


def test_a_convolution_is_read_before_an_in_place_activation(nets):
    first, second, images = nets
    second[0].bias.data += 1
    table = ma.compare_modules(first, second, images, "0", ["cka_linear", lambda x, y: x.min()])
    assert table["value"].tolist() == pytest.approx([1, first[0](images).min().item()])


def test_a_module_that_runs_twice_is_listed_twice():
    shared = nn.Tanh()
    net = nn.Sequential(shared, nn.Linear(3, 3), shared)
    table = ma.compare_modules(net, net, torch.randn(9, 3), measures="relative_change")
    assert table["layer"].tolist() == ["0", "1", "0#2"]


def test_an_unknown_layer_lists_the_names(nets):
    with pytest.raises(ma.InputError, match=r"'conv'.*0, 1, 2, 3, 4, 5"):
        ma.compare_modules(*nets, layers=["conv"])
