"""End to end on SmolLM2-135M, through a real llama-server and through transformers."""

import asyncio
import json
from collections import Counter

import numpy as np
import pytest
from conftest import ROOT, SMALL_MODEL
from scipy.stats import chi2_contingency

import confgen
from confgen.models.model import Request
from confgen.models.settings import Sampling

pytestmark = pytest.mark.model

QUESTIONS = ROOT / "examples" / "questions.csv"
PROMPT = {"examples": [("What is the capital of Peru?", "Lima"), ("What is 3 plus 4?", "7")]}
SAMPLING = {"temperature": 1.0, "max_tokens": 5, "seed": 0}


@pytest.fixture(params=["llama-server", "transformers"])
def model(request, needs):
    if request.param == "transformers":
        needs("torch", "transformers")
        return {"provider": "transformers", "name": SMALL_MODEL}
    return {"name": "smollm2", "base_url": request.getfixturevalue("llama")}


def outputs(task, questions, path):
    confgen.collect(task, questions, path)
    return confgen.read(path).columns.values("output")


def test_from_questions_to_a_live_answer(model, tmp_path, cli):
    task = confgen.Task(
        model | {"batch": 5}, prompt=PROMPT, sampling=SAMPLING, budget=5, judge="contains"
    )
    assert not confgen.collect(task, QUESTIONS, tmp_path / "run.db").pending
    data = confgen.read(tmp_path / "run.db")
    assert data.scores[data.labels == 1].mean() > data.scores[data.labels == 0].mean()
    cli("calibrate", "run.db", "--gamma", 0.5, "-o", "policy.json")
    answer = json.loads(cli("run", "policy.json", "What is the capital of Italy?", "--json").stdout)
    assert 1 <= len(answer["outputs"]) == answer["calls"] <= 5
    assert "as judged by containing a reference" in answer["promise"]


def test_batches_and_single_samples_are_independent_draws_from_one_distribution(model, tmp_path):
    counts, questions = [], ["Name a number from 1 to 9."] * 15
    for batch in (1, 10):
        sampling = SAMPLING | {"max_tokens": 1, "seed": batch}
        task = confgen.Task(model | {"batch": batch}, prompt=PROMPT, sampling=sampling)
        texts = outputs(task, questions, tmp_path / f"{batch}.db").reshape(15, 10)
        assert np.mean(texts[1:, :-1] == texts[:-1, 1:]) < 0.5
        assert len({tuple(row) for row in texts}) == 15
        counts.append(Counter(texts.ravel()))
    common = [text for text, _ in (counts[0] + counts[1]).most_common(4)]
    table = [
        [*(seen[text] for text in common), 151 - sum(seen[text] for text in common)]
        for seen in counts
    ]
    assert chi2_contingency(table).pvalue > 0.001


def test_self_assessment_reads_the_probability_of_yes(model, tmp_path):
    task = confgen.Task(model, prompt=PROMPT, sampling=SAMPLING, budget=3, scorer="self-assessment")
    confgen.collect(task, ["What is the capital of France?"], tmp_path / "run.db")
    assert all(0 < score < 1 for score in confgen.read(tmp_path / "run.db").scores)


def test_local_log_probabilities_are_the_models_own(needs):
    needs("torch", "transformers")
    import torch

    from confgen.models.local import LocalModel, pretrained

    messages = [{"role": "user", "content": "Count to five."}]
    request = Request(messages, Sampling(temperature=0, max_tokens=6), [0])
    (reply,) = asyncio.run(LocalModel(SMALL_MODEL).generate(request))
    tokenizer, model = pretrained(SMALL_MODEL, "AutoModelForCausalLM")
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    ids = torch.tensor([prompt + tokenizer.encode(reply.text)])
    with torch.inference_mode():
        logprobs = model(ids).logits[0, len(prompt) - 1 : -1].float().log_softmax(-1)
    assert (reply.ended, reply.tokens) == ("length", 6)
    assert reply.logprob == pytest.approx(
        logprobs.gather(1, ids[0, len(prompt) :, None]).sum().item(), abs=0.3
    )


@pytest.mark.parametrize("scorer", ["embedding", "entailment"])
def test_agreement_by_meaning(needs, tmp_path, scorer):
    needs("torch", "transformers")
    said = iter(["James Joyce wrote it.", "It is about penguins.", "Its author is James Joyce."])
    confgen.collect(
        confgen.Task(lambda _: next(said), budget=3, scorer=scorer), ["Who?"], tmp_path / "r.db"
    )
    first, unrelated, paraphrase = confgen.read(tmp_path / "r.db").scores
    assert first == 1 <= unrelated < 1.4 < 1.7 < paraphrase
