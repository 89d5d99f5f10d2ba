"""PyTorch's autograd as an independent reference for gradients."""

import numpy as np

from support.random_data import random_normal


def compute_torch_gradients(function, arrays, options):
    """Returns `y = function(*arrays, **options)`, a random output gradient `dy`, and the gradient of each array."""
    import torch

    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    y = function(*tensors, **options)
    dy = random_normal(tuple(y.shape), np.float64, seed=1)
    y.backward(torch.from_numpy(dy))
    return y.detach().numpy(), dy, [tensor.grad.numpy() for tensor in tensors]
