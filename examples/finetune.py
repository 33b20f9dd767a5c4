"""Fine-tune a Hugging Face causal model on your text: `python examples/finetune.py MODEL TEXT_FILE FOLDER`.

MODEL is a name such as distilbert/distilgpt2, or a folder. The result is saved in FOLDER.
"""

import sys

import torch
from lightning import LightningModule, Trainer
from torch import Tensor
from torch.nn import functional as F
from torchmetrics.text import Perplexity
from transformers import AutoModelForCausalLM, AutoTokenizer

from datamodules import ExactResume, LanguageModelBatch, LanguageModelDataModule


class FineTune(LightningModule):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).train()
        self.perplexity = Perplexity(ignore_index=-100)

    def training_step(self, batch: LanguageModelBatch) -> Tensor:
        # `targets` is shifted already, so it must not be passed as `labels`, which would shift it again.
        return F.cross_entropy(self.model(batch.inputs).logits.flatten(0, 1), batch.targets.flatten())

    def validation_step(self, batch: LanguageModelBatch) -> None:
        if len(batch.inputs):  # with fewer windows than devices, some get none
            self.perplexity.update(self.model(batch.inputs).logits, batch.targets)
        self.log("val/perplexity", self.perplexity, batch_size=len(batch.inputs), prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-4)


if __name__ == "__main__":
    name, text, folder = sys.argv[1:]
    data = LanguageModelDataModule(train=text, tokenizer=name, layout="shuffled", batch_size=8)
    model, trainer = FineTune(name), Trainer(max_epochs=1, inference_mode=False, callbacks=[ExactResume()])
    before = trainer.validate(model, data, verbose=False)[0]["val/perplexity"]
    trainer.fit(model, data)
    if trainer.is_global_zero:
        print(f"perplexity {before:.2f} -> {trainer.callback_metrics['val/perplexity']:.2f}")
        model.model.save_pretrained(folder)
        AutoTokenizer.from_pretrained(name).save_pretrained(folder)
