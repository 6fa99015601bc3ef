"""Where training runs, in which of torch's modes, and the random numbers that it draws."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_KINDS = "cpu", "cuda", "mps"


def has_float64(device: torch.device) -> bool:
    """Say whether a float64 tensor may exist on the device. On Apple's GPU it may not."""
    return device.type in ("cpu", "cuda")


def choose_device(device: str | torch.device) -> torch.device:
    """Return the device that the ``device`` parameter names, if this machine has it."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except RuntimeError:
        chosen = None
    if chosen is None or chosen.type not in _KINDS:
        raise ValueError(
            f"device must be 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps', not {device!r}."
        )
    if chosen.type == "mps" and not torch.backends.mps.is_available():
        raise ValueError(
            f"device='mps' was asked for, but torch {torch.__version__} finds no Apple GPU "
            "available here. Use device='auto' or 'cpu'."
        )
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={str(device)!r} was asked for, but torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA devices. Use device='auto' or 'cpu', or install "
            "a CUDA build of torch."
        )
    if chosen.type == "cuda" and chosen.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return chosen


def usable_device(device: str | torch.device) -> torch.device:
    """Return the named device if a kernel runs on it, and otherwise the CPU."""
    try:
        chosen = choose_device(device)
        torch.ones(1, device=chosen).add(1).item()
    except Exception:  # torch raises several kinds for a missing, busy or unsupported GPU
        return torch.device("cpu")
    return chosen


@contextmanager
def plain_torch() -> Iterator[None]:
    """Leave a caller's autocast, inference mode and default device for the block."""
    with ExitStack() as modes:
        if torch.empty(0).device.type != "cpu":
            modes.enter_context(torch.device("cpu"))
        if torch.is_inference_mode_enabled():
            modes.enter_context(torch.inference_mode(False))
        for kind in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(kind):
                modes.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's own generators for the block, and put them back as they were after it.

    A user's backbone draws from them for dropout and lazy layers, with no way to pass another.
    """
    kind = "mps" if device.type == "mps" else "cuda"
    with torch.random.fork_rng(devices=[device] * (device.type == kind), device_type=kind):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield
