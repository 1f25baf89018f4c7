"""The other half of distilbert_weights.py: what `transformers` makes of the same questions.

It runs in another environment, so it imports nothing of ours. Its arguments are the model's
folder, a JSON file of questions, and the file to write.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers


def main(folder: str, request: str, reply: str) -> None:
    asked = json.loads(Path(request).read_text())
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(folder).eval()
    windows = tokenizer(
        asked["questions"],
        asked["passages"],
        truncation="only_second",
        max_length=asked["window_length"],
        stride=asked["window_overlap"],
        return_overflowing_tokens=True,
        padding="max_length",
        return_tensors="pt",
    )
    with torch.no_grad():
        outputs = model(windows["input_ids"], windows["attention_mask"])
    text = tokenizer(asked["text"], add_special_tokens=False, return_offsets_mapping=True)
    np.savez(
        reply,
        version=transformers.__version__,
        ids=windows["input_ids"].numpy(),
        logits=torch.stack([outputs.start_logits, outputs.end_logits], dim=1).numpy(),
        tokens=np.column_stack([text["input_ids"], text["offset_mapping"]]),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
