"""Resumes from the newest checkpoint in $STOKEFS_SCRATCH, and saves without end: save.py SAVER

Each step adds one to every weight, so a checkpoint shows whether it is whole.
"""

import os
import shutil
import sys
import time
from pathlib import Path

import torch

OUT = Path(os.environ["STOKEFS_SCRATCH"])
STEP_SECONDS = 0.15


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(2_000_000))

    def forward(self, x=None):
        time.sleep(STEP_SECONDS)
        return {"loss": -self.weights.sum()}


def report(model, step):
    assert bool((model.weights == step).all()), f"the weights are not those of step {step}"
    print(f"\nresumed {step}", flush=True)


def trainer():
    import transformers

    class Reporter(transformers.TrainerCallback):
        def on_train_begin(self, arguments, state, control, model, **others):
            report(model, state.global_step)

    arguments = transformers.TrainingArguments(
        str(OUT),
        max_steps=10**6,
        save_steps=2,
        save_total_limit=2,
        optim="sgd",
        learning_rate=1,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    data = [{"x": torch.zeros(1)}] * 64
    last = transformers.trainer_utils.get_last_checkpoint(str(OUT))
    job = transformers.Trainer(Counter(), arguments, train_dataset=data, callbacks=[Reporter()])
    job.train(resume_from_checkpoint=last)


def lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.counter = Counter()

        def on_train_start(self):
            report(self.counter, self.global_step)

        def training_step(self, batch):
            return self.counter()["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1)

    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        OUT, save_last=True, every_n_train_steps=20, enable_version_counter=False
    )
    job = lightning.Trainer(
        accelerator="cpu",
        max_epochs=-1,
        callbacks=[saving],
        logger=False,
        enable_progress_bar=False,
    )
    last = OUT / "last.ckpt"
    data = torch.utils.data.DataLoader(range(1000))
    job.fit(Module(), data, ckpt_path=last if last.exists() else None)


def distributed():
    import torch.distributed.checkpoint as dcp

    model, saved = Counter().requires_grad_(False), sorted(OUT.iterdir())
    state = {"model": model.state_dict(), "step": torch.zeros(1)}
    if saved:
        dcp.load(state, checkpoint_id=saved[-1])
    report(model, int(state["step"]))
    while True:
        time.sleep(STEP_SECONDS)
        model.weights += 1
        state["step"] += 1
        saved.append(OUT / f"{int(state['step']):08}")
        dcp.save(state, checkpoint_id=saved[-1])
        while len(saved) > 2:
            shutil.rmtree(saved.pop(0))


if __name__ == "__main__":
    {"trainer": trainer, "lightning": lightning, "distributed": distributed}[sys.argv[1]]()
