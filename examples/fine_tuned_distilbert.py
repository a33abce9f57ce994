"""Which blocks of DistilBERT moved when it was fine-tuned on SST-2, and which earn the accuracy?

It needs `pip install transformers`, and downloads two models of 270 MB. The sentences were
written and labelled by a language model.
"""

import copy
from pathlib import Path

import pandas as pd
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import maml_analysis as ma

BASE = "distilbert/distilbert-base-uncased"
after = AutoModelForSequenceClassification.from_pretrained(f"{BASE}-finetuned-sst-2-english")
# The pretrained model has no classifier, so both get the fine-tuned one.
before = copy.deepcopy(after)
before.distilbert = AutoModel.from_pretrained(BASE)

data = pd.read_csv(Path(__file__).with_name("film_sentences.tsv"), sep="\t")
tokenizer, labels = AutoTokenizer.from_pretrained(BASE), torch.tensor(data["label"])
batch = tokenizer(data["sentence"].tolist(), padding=True, return_tensors="pt")

moved = ma.compare_modules(before, after, batch, pool="mean")
print(moved.pivot_table("value", "layer", "measure", sort=False).round(2).to_string())


def is_right(model: torch.nn.Module) -> torch.Tensor:
    return model(**batch).logits.argmax(1) == labels


print(*(f"{is_right(model).float().mean():.1%}" for model in (before, after)), sep=" to ")
print(ma.attribute_modules(before, after, is_right).round(3).to_string(index=False))
