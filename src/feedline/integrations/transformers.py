"""Hugging Face's `Trainer`, for pipelines."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate.utils import recursively_apply
from transformers.trainer_pt_utils import find_batch_size

from feedline.core.errors import ArgumentError, StateError
from feedline.integrations.pipeline import has_length, is_sharded
from feedline.integrations.torch import TorchDataset

_STATE = "feedline_state.json"


class Trainer(transformers.Trainer):
    """A `transformers.Trainer` whose datasets may be pipelines of dicts. It takes the same arguments.

    A pipeline that is not batched is batched as the arguments say, and one that is not distributed is divided
    among the ranks. Each checkpoint holds its state, so a run resumes exactly, on any number of ranks.
    """

    takes_pipelines = True
    _training: "_Batches | None" = None

    def _get_dataloader(
        self, dataset: Any, description: str, batch_size: int, *args: Any, **kwargs: Any
    ) -> Any:
        if not hasattr(dataset, "to_torch"):
            return super()._get_dataloader(dataset, description, batch_size, *args, **kwargs)
        is_default = self.data_collator is transformers.default_data_collator
        if not (is_default or isinstance(self.data_collator, transformers.DataCollatorWithPadding)):
            raise ArgumentError(
                "a pipeline makes its own batches, so the data_collator would never be called.",
                "Do its work in the pipeline: with padded_batch, or with map_python after batch.",
            )
        self._set_signature_columns_if_needed()
        used = self._signature_columns if self.args.remove_unused_columns else None
        feed = self._share_of(dataset.to_torch(self.args.device), batch_size)
        if not kwargs.get("is_training"):
            return _Evaluation(feed, used)
        self._training = _Batches(feed, used)
        return self._training

    def _share_of(self, feed: TorchDataset, batch_size: int) -> TorchDataset:
        copies = self.get_tp_size() * self.get_cp_size() * self.get_sp_size()  # Ranks with the same rows.
        rank, ranks = self.args.process_index // copies, self.args.world_size // copies
        stage = feed._dataset.stage
        given = stage.distributed
        if (given.ranks != ranks) if given else is_sharded(stage, ranks):
            raise ArgumentError(
                f"this pipeline has {given.label if given else 'a shard of its own'}, and the Trainer "
                f"divides each batch among {ranks}.",
                "Leave the division to the Trainer, or call distribute() once its arguments are made.",
            )
        if not stage.batches and not given:
            batches = feed._dataset.batch(batch_size * ranks, drop_remainder=self.args.dataloader_drop_last)
            feed = batches.to_torch(self.args.device)
        return feed if given or ranks == 1 else feed.distribute(rank, ranks)

    def _init_training_state(
        self, max_steps: int, steps: int, epochs: int, checkpoint: str | None, trial: Any
    ) -> tuple[int, int]:
        """The epoch to begin in, and how many of its batches have been trained on."""
        counted = super()._init_training_state(max_steps, steps, epochs, checkpoint, trial)
        if self._training is None or checkpoint is None or self.args.ignore_data_skip:
            return counted
        if not (path := Path(checkpoint, _STATE)).exists():
            raise StateError(
                f"{checkpoint} does not say where the pipeline stood: it has no {_STATE}.",
                "To go on from the start of an epoch, set ignore_data_skip=True.",
            )
        feed = self._training.feed
        feed.load_state_dict(json.loads(path.read_text()))
        epoch, position = feed._place()
        return (
            (epoch + 1, 0) if has_length(feed._dataset.stage) and position == len(feed) else (epoch, position)
        )

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if dataloader is self._training:  # Its state has put it there.
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self._training is not None and not self._training.feed._dataset.stage.live:
            state = self._training.feed.state_dict()  # On every rank, for its lanes.
            if self.args.should_save:
                folder = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
                folder.mkdir(parents=True, exist_ok=True)
                (folder / _STATE).write_text(json.dumps(state))
        super()._save_checkpoint(model, trial)

    def _prepare_inputs(self, inputs: Any) -> Any:
        """With a cache or a mask, a model attends across the documents of a packed row."""
        inputs = super()._prepare_inputs(inputs)
        if "position_ids" in inputs:
            self._set_signature_columns_if_needed()
            if "use_cache" in self._signature_columns:
                inputs["use_cache"] = False
            if _spans_documents(inputs.get("attention_mask"), inputs["position_ids"]):
                del inputs["attention_mask"]
        return inputs

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, _Evaluation):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        if self.args.batch_eval_metrics:
            raise ArgumentError("batch_eval_metrics cannot tell a pipeline's last batch.", "Leave it False.")
        self.gather_function = lambda value: _gathered(self.accelerator, value, dataloader.rows)
        # Each rank's loss is weighted by its rows, so it must be the mean of those alone.
        was_averaged, self.args.average_tokens_across_devices = self.args.average_tokens_across_devices, False
        try:
            return super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self.args.average_tokens_across_devices = was_averaged
            self.gather_function = self.accelerator.gather_for_metrics


class _Batches:
    """A feed's batches, with the keys that the model takes."""

    def __init__(self, feed: TorchDataset, used: list[str] | None) -> None:
        self.feed, self._used, self.set_epoch = feed, used, feed.set_epoch

    def __len__(self) -> int:
        return len(self.feed)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self._inputs, self.feed)

    def _inputs(self, batch: Any) -> dict[str, Any]:
        if not isinstance(batch, Mapping):
            problem = f"the Trainer needs dicts of the model's arguments, not a {type(batch).__name__}."
            raise ArgumentError(problem, "Name them: ds.map(lambda ids: {'input_ids': ids, 'labels': ids})")
        inputs = {key: value for key, value in batch.items() if self._used is None or key in self._used}
        if "label" in inputs:  # As the default collator names it.
            inputs["labels"] = inputs.pop("label")
        return inputs


class _Evaluation(_Batches):
    """Always epoch 0, without the copies that pad its last batch."""

    rows = 0  # The real ones of the latest batch.

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.set_epoch(0)
        for batch in self.feed:
            inputs, mask = self._inputs(batch), self.feed._dataset.stage.mask_key
            # Without a mask nothing is cut: a collator's leaves, such as patches, need not be one to a row.
            self.rows = int(batch[mask].sum()) if mask in batch else find_batch_size(inputs)
            yield _rows(inputs, batch[mask]) if mask in batch else inputs


def _rows(inputs: Any, is_real: torch.Tensor) -> Any:
    """The real ones. A rank with none must still take the step."""
    rows = is_real if is_real.any() else slice(1)
    return recursively_apply(lambda leaf: leaf[rows], inputs)


def _gathered(accelerator: Any, value: Any, rows: int) -> Any:
    """Every rank's first `rows` rows. A loss comes as copies of one number, which may be too few."""
    counts = accelerator.gather(torch.tensor([rows], device=accelerator.device))
    taken = torch.arange(int(counts.max()), device=accelerator.device)
    is_real = (taken < counts[:, None]).flatten()
    return recursively_apply(lambda leaf: accelerator.gather(leaf[taken % len(leaf)])[is_real], value)


def _spans_documents(mask: Any, positions: Any) -> bool:
    if mask is None or mask.shape != positions.shape:
        return False
    return bool(((positions.diff() != 1) & (mask[..., 1:] != 0) & (mask[..., :-1] != 0)).any())
