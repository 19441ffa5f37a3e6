"""Small runs of each trainer, which give the batches that they trained on."""

import numpy as np
import torch

import feedline as fl


def counted():
    """An epoch has six batches."""
    return fl.range(24).shuffle().batch(4, drop_remainder=True)


def stream():
    """So has this, but no `len`."""
    return fl.range(36).filter(lambda x: x % 3 > 0).shuffle(8).batch(4, drop_remainder=True)


def endless(size=4):
    return fl.range(400).shuffle().repeat().filter(lambda x: x % 3 > 0).shuffle(8).batch(size)


def lists(batches):
    return [batch.tolist() for batch in batches]


def epochs(ds, count=3):
    return [batch for epoch in range(count) for batch in lists(ds.iterator(epoch))]


def fit(folder, loader, validation=None, *, resume=None, every=None, **options):
    """With Lightning."""
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def training_step(self, batch, _):
            self.seen.append(batch.tolist())
            return self.weight * 0

        def validation_step(self, batch, _):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step}", save_top_k=-1 if every or not resume else 0, every_n_train_steps=every
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"devices": 1, "max_epochs": 3} | options
    trainer = lightning.Trainer(accelerator="cpu", callbacks=saving, **quiet, **options)
    trainer.fit(model := Model(), loader, validation, ckpt_path=resume and folder / f"step={resume}.ckpt")
    return model.seen


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, x, labels):
        self.seen.append(x.tolist())
        return {"loss": self.weight * 0 + x.float().mean(), "logits": x}


def named(ds):
    return ds.map(lambda x: {"x": x, "labels": x, "unused": x})


def trainer(folder, ds, model=None, **options):
    """From `transformers`."""
    from transformers import TrainingArguments

    from feedline.integrations.transformers import Trainer

    quiet = {"report_to": [], "disable_tqdm": True, "logging_strategy": "no"}
    arguments = TrainingArguments(folder, use_cpu=True, **{"save_steps": 1} | quiet | options)
    return Trainer(model or Recorder(), arguments, train_dataset=ds)


def train(folder, ds, *, resume=None, **options):
    run = trainer(folder, ds, **({"save_strategy": "no"} if resume else {}) | options)
    run.train(resume and str(folder / f"checkpoint-{resume}"))
    return run.model.seen


def check_evaluation(folder, **batching):
    """Each of 9 rows counts once."""
    ds = named(fl.range(9)).batch(4, **batching)
    found = trainer(folder, None).predict(ds)
    assert found.predictions.tolist() == found.label_ids.tolist() == list(range(9))
    assert np.isclose(found.metrics["test_loss"], 4)
