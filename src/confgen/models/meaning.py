"""How alike two texts are in meaning, by embeddings or by entailment."""

from collections.abc import Sequence

import torch

from confgen.models.local import ONE_AT_A_TIME, pretrained

# Each text goes through the model alone, so its score cannot depend on what else is in a batch.


def cosines(model_name: str, text: str, others: Sequence[str]) -> list[float]:
    """Compare the mean token embeddings of `text` and each of `others`, by a cosine in [0, 1]."""
    with ONE_AT_A_TIME, torch.inference_mode():
        tokenizer, model = pretrained(model_name, "AutoModel")
        vectors = {}
        for other in {text, *others}:
            inputs = tokenizer(other, truncation=True, return_tensors="pt").to(model.device)
            vectors[other] = model(**inputs).last_hidden_state[0].float().mean(0)
        return [
            float(torch.cosine_similarity(vectors[text], vectors[other], 0).clamp(0, 1))
            for other in others
        ]


def entailments(model_name: str, text: str, others: Sequence[str]) -> list[float]:
    """Estimate the probability that each of `others` entails `text`."""
    with ONE_AT_A_TIME, torch.inference_mode():
        tokenizer, model = pretrained(model_name, "AutoModelForSequenceClassification")
        entails = next(
            id for name, id in model.config.label2id.items() if "entail" in name.lower()[:6]
        )
        found = {}
        for other in set(others):
            inputs = tokenizer(other, text, truncation=True, return_tensors="pt").to(model.device)
            found[other] = float(model(**inputs).logits[0].float().softmax(-1)[entails])
        return [found[other] for other in others]


MEASURES = {
    "embedding": (cosines, "sentence-transformers/all-MiniLM-L6-v2"),
    "entailment": (entailments, "facebook/bart-large-mnli"),
}
