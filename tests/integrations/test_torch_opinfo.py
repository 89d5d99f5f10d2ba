"""PyTorch's `OpInfo` samples and error inputs for each operator, with the backend enabled."""

import copy

import pytest

from support.torch_backend import (
    assert_fails_like_pytorch,
    assert_matches_pytorch,
    backend,
    compute_with_gradients,
    run_on_pyconv,
    torch,
)

pytest.importorskip("expecttest")

with torch.backends.__allow_nonbracketed_mutation():
    from torch.testing._internal.common_methods_invocations import op_db

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")  # PyTorch warns on one of its own samples.

KINDS = ["conv", "conv_transpose", "max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"]
OPERATOR_NAMES = [f"nn.functional.{kind}{rank}d" for kind in KINDS for rank in (1, 2, 3)]
BATCH_NORM_NAMES = [
    "nn.functional.batch_norm",
    "nn.functional.instance_norm",
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_batch_norm_with_update",
]
OP_INFOS = {op.name: op for op in op_db if not op.variant_test_name}


def iterate_samples(name, dtype, requires_grad):
    for sample in OP_INFOS[name].sample_inputs("cpu", dtype, requires_grad=requires_grad):
        yield (sample.input, *sample.args), sample.kwargs


@pytest.mark.parametrize("requires_grad", [False, True], ids=["forward", "gradients"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", OPERATOR_NAMES)
def test_samples_match_pytorch(name, dtype, requires_grad):
    for args, kwargs in iterate_samples(name, dtype, requires_grad):
        assert_matches_pytorch(OP_INFOS[name], *args, **kwargs)
        assert any("backward" in operator for operator in backend.stats()["handled"]) == requires_grad


@pytest.mark.parametrize("requires_grad", [False, True], ids=["forward", "gradients"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", BATCH_NORM_NAMES)
def test_batch_norm_samples_match_pytorch(name, dtype, requires_grad):
    def run_operator(args, kwargs):
        """Returns the arguments too, since they include the running statistics."""
        args, kwargs = copy.deepcopy((args, kwargs))
        results = compute_with_gradients(OP_INFOS[name], *args, **kwargs)
        return results + [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]

    for args, kwargs in iterate_samples(name, dtype, requires_grad):
        if args[0].numel():  # PyTorch returns an empty result before it calls a kernel.
            torch.testing.assert_close(run_on_pyconv(run_operator, args, kwargs), run_operator(args, kwargs))
            assert backend.stats()["handled"]["batch_norm"] == 1
            assert backend.stats()["handled"]["batch_norm_backward"] == requires_grad


def test_max_pool_backward_samples_match_pytorch():
    name = "max_pool2d_with_indices_backward"
    for args, kwargs in iterate_samples(name, torch.float32, requires_grad=False):
        assert_matches_pytorch(OP_INFOS[name], *args, **kwargs)


@pytest.mark.parametrize("name", OPERATOR_NAMES + BATCH_NORM_NAMES[:2])
def test_first_and_second_derivatives_match_finite_differences(name):
    samples = [sample for sample in iterate_samples(name, torch.float64, requires_grad=True) if sample[0][0].numel()]
    for args, kwargs in samples[:: -(-len(samples) // 3)]:

        def run_operator(*args, kwargs=kwargs):
            return OP_INFOS[name](*args, **kwargs)

        assert run_on_pyconv(torch.autograd.gradcheck, run_operator, args, fast_mode=True, check_forward_ad=True)
        assert run_on_pyconv(torch.autograd.gradgradcheck, run_operator, args, fast_mode=True)


@pytest.mark.parametrize("name", [name for name in OPERATOR_NAMES if OP_INFOS[name].error_inputs_func])
def test_error_inputs_raise_pytorch_errors(name):
    for case in OP_INFOS[name].error_inputs("cpu"):
        sample = case.sample_input
        with backend.enabled(), pytest.raises(case.error_type, match=case.error_regex or None):
            OP_INFOS[name](sample.input, *sample.args, **sample.kwargs)
        assert_fails_like_pytorch(OP_INFOS[name], sample.input, *sample.args, **sample.kwargs)
