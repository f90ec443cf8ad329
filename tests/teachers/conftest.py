import warnings

import pytest

from tests import needs


@pytest.fixture
def export(tmp_path):
    """Writes a torch module as ONNX. Each input is given as its shape or as a tensor."""
    torch = needs.module("torch")
    needs.module("onnx")
    needs.module("onnxruntime")
    torch.manual_seed(0)

    def exported(module, inputs, outputs=None, **options):
        path = tmp_path / "policy.onnx"
        examples = tuple(
            torch.zeros(shape) if isinstance(shape, tuple) else shape for shape in inputs.values()
        )
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module,
                examples,
                path,
                input_names=list(inputs),
                output_names=outputs,
                dynamo=False,
                **options,
            )
        return path

    return exported
