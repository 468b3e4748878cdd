"""The training loop of all neural models: AdamW, weight averaging and early stopping."""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from graphrec import fork, progress
from graphrec.data.dataset import Dataset
from graphrec.errors import GraphRecError
from graphrec.models.base import Run
from graphrec.models.checks import check_memory, require_events, require_sequences
from graphrec.models.neural.histories import CPU
from graphrec.models.neural.network import Network
from graphrec.models.neural.settings import NeuralSettings
from graphrec.models.neural.training.examples import ExampleSampler
from graphrec.models.neural.training.validation import ValidationHoldout

logger = logging.getLogger(__name__)


# Seven float32 values: the weight, its gradient, Adam's two moments, the average, the best, and a validation copy.
BYTES_PER_WEIGHT = 28
DIVERGENCE_THRESHOLD = 1e4  # Adam moves a weight by about the learning rate, so only divergence leads here
AVERAGING_RATE = 10  # the weight average covers about the last 1 / AVERAGING_RATE of all steps
MIN_IMPROVEMENT_RATIO = 1.002  # a smaller validation gain does not postpone early stopping

_training_lock = fork.register_lock(threading.RLock())  # PyTorch's RNG and thread count are global


def train_network[N: Network](
    network_class: type[N], model_name: str, settings: NeuralSettings, data: Dataset, run: Run
) -> N:
    """Return a trained `network_class`, on the CPU and in evaluation mode. `model_name` appears in messages."""
    (require_sequences if network_class.is_sequential else require_events)(data, model_name)
    if np.diff(data.events.distinct.indptr).max() < 2:
        raise GraphRecError(
            f"{model_name} needs users with several items, and there are none.", hint="Try popular."
        )
    with torch.device("meta"):
        check_parameter_memory(
            sum(weight.numel() for weight in network_class(settings, len(data.items)).parameters()),
            model_name,
        )
    with _configure_torch(run) as device:
        rng = np.random.default_rng(run.seed)
        network = network_class(settings, len(data.items))
        validation = ValidationHoldout(network.preprocess_events(data.events), network, device, rng)
        network.initialize_from_data(data.with_events(validation.train_events), run)
        examples = ExampleSampler(
            validation.train_events,
            data.item_degrees,
            settings,
            network.layout,
            network.shares_negatives,
            device,
        )
        if not examples.count:
            raise GraphRecError(
                f"The validation holdout leaves {model_name} no training examples.", hint="Set validation=0."
            )
        if not run.is_deterministic and (device != CPU or run.threads > 1):
            device_description = f"{run.threads} threads" if device == CPU else "the GPU"
            logger.info(
                f"{model_name} trains on {device_description}. Pass --seed for a reproducible result."
            )
        _run_epochs(network.to(device), examples, validation, model_name, rng)
        network.to(CPU).eval().requires_grad_(False).zero_grad()
        network.finalize_training()
    return network


def check_parameter_memory(parameter_count: int, model_name: str) -> None:
    check_memory(parameter_count * BYTES_PER_WEIGHT, model_name, "Lower dim.")


def choose_device(name: str) -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else CPU


@contextmanager
def use_torch_threads(thread_count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def _configure_torch(run: Run) -> Iterator[torch.device]:
    """Set the seed, thread count and determinism for one training, yield its device, and restore the previous state."""
    device = choose_device(run.device)
    threads = 1 if run.is_deterministic else run.threads  # summation order depends on the thread count
    with _training_lock, torch.random.fork_rng([] if device == CPU else [device]), use_torch_threads(threads):
        torch.manual_seed(run.seed)
        enables_determinism = (
            run.is_deterministic and device != CPU and not torch.are_deterministic_algorithms_enabled()
        )
        if enables_determinism:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
        try:
            yield device
        except torch.OutOfMemoryError:
            raise GraphRecError("The GPU is out of memory.", hint="Lower batch, length or dim.") from None
        finally:
            if enables_determinism:
                torch.use_deterministic_algorithms(False)


def _resolve_batch_size(network: Network, examples: ExampleSampler, model_name: str) -> int:
    settings = network.settings
    batch_size = settings.batch or network.get_default_batch_size(examples.count)
    negative_values_per_example = (
        min(settings.negatives, len(examples.trained_items))
        if examples.shares_negatives
        else settings.negatives * settings.dim
    )
    check_memory(
        4 * min(batch_size, examples.count) * negative_values_per_example,
        f"A step of {model_name}",
        "Lower batch or negatives.",
    )
    return batch_size


def _run_epochs(
    network: Network,
    examples: ExampleSampler,
    validation: ValidationHoldout,
    model_name: str,
    rng: np.random.Generator,
) -> None:
    """Train until validation nDCG stops improving, and assign the best weights to `network`.

    A running average of the weights is validated and kept, which replaces learning rate decay.
    """
    settings = network.settings
    weights = list(network.parameters())
    batch_size = _resolve_batch_size(network, examples, model_name)
    optimizer = torch.optim.AdamW(
        weights, settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    best_weights = average_weights = _clone_weights(weights)
    step_count = best_epoch = 0
    best_ndcg = improvement_threshold = 0.0
    stop_epoch = settings.epochs
    with progress.track_progress(
        f"Training {model_name}", settings.epochs * examples.count, "events"
    ) as update_progress:
        for epoch in range(1, settings.epochs + 1):
            network.train()
            for batch in examples.iter_batches(batch_size, epoch, rng):
                optimizer.zero_grad()
                network.compute_loss(batch).backward()
                optimizer.step()
                with torch.no_grad():
                    fraction = AVERAGING_RATE / (step_count + AVERAGING_RATE)
                    torch._foreach_lerp_(average_weights, weights, fraction)  # type: ignore[arg-type]
                step_count += 1
                update_progress(len(batch.position_indices))
            if (
                not torch.stack([weight.detach().abs().max() for weight in weights]).max()
                < DIVERGENCE_THRESHOLD
            ):
                raise GraphRecError(f"Training diverged in epoch {epoch}. Lower learning_rate.")
            if not validation.count:
                continue
            with _swap_weights(weights, average_weights):
                ndcg = validation.compute_ndcg(network.eval())
            logger.debug(f"{model_name}: epoch {epoch}, validation nDCG {ndcg:.4f}")
            if ndcg > best_ndcg:
                best_weights, best_ndcg, best_epoch = _clone_weights(average_weights), ndcg, epoch
            if ndcg > improvement_threshold:
                improvement_threshold = ndcg * MIN_IMPROVEMENT_RATIO
                stop_epoch = epoch + settings.patience
            if epoch >= stop_epoch:
                update_progress((settings.epochs - epoch) * examples.count)
                break
    _assign_weights(weights, best_weights)
    if validation.count:
        logger.info(
            f"{model_name} keeps epoch {best_epoch} of {epoch}, the best on {validation.count:,} held-out events."
        )


def _clone_weights(weights: Sequence[Tensor]) -> list[Tensor]:
    return [weight.detach().clone() for weight in weights]


def _assign_weights(weights: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.detach().copy_(value)


@contextmanager
def _swap_weights(weights: Sequence[Tensor], values: Sequence[Tensor]) -> Iterator[None]:
    """Set `weights` to `values` and disable gradients inside the block."""
    original_values = _clone_weights(weights)
    _assign_weights(weights, values)
    with torch.no_grad():
        yield
    _assign_weights(weights, original_values)
