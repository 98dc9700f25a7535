"""Images that are not memorized, on a tiny pipeline trained here. Needs ".[images,forest]"."""

from pathlib import Path

import digits

import confgen
from confgen.tasks.images import Unmemorized, dissimilar_to, open_image

if not Path("digits-pipeline").exists():
    digits.train().save_pretrained("digits-pipeline")
training_images = [digits.picture(place) for place in digits.REPEATED.values()]
prompts = digits.prompts(200)

judge = dissimilar_to(training_images, below=0.97)
task = Unmemorized("digits-pipeline", judge, score_steps=2, **digits.OPTIONS)
confgen.collect(task, prompts, "images.db")
policy = confgen.calibrate(confgen.read("images.db"), gamma=0.8)

answer = confgen.Runner(policy, task).run(list(digits.REPEATED)[-1])
open_image(answer.outputs[0]).save("picked.png")
print(policy.promise, [item.columns["prompt"] for item in answer.items], sep="\n")
