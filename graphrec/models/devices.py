"""Validation of the `device` run option."""

from graphrec.errors import GraphRecError, UsageError, format_unknown_name_error

DEVICES = ("cpu", "cuda")


def check_device(device: str, engine: str) -> None:
    """Raise if `device` is unknown, conflicts with `engine` or is unavailable. Only `cuda` imports PyTorch."""
    if device not in DEVICES:
        raise UsageError(format_unknown_name_error("device", device, DEVICES), field="device")
    if device != "cuda":
        return
    if engine != "native":
        raise UsageError(
            f"--device cuda needs --engine native, not --engine {engine}.",
            code="conflicting_options",
            field="device",
        )
    from graphrec.models.neural import require_torch

    with require_torch():
        import torch

    if not torch.cuda.is_available():
        raise GraphRecError(
            f"--device cuda needs an NVIDIA GPU, and PyTorch {torch.__version__} finds none.",
            code="device_unavailable",
            field="device",
            hint="Check the driver with `nvidia-smi`, or use --device cpu.",
        )
