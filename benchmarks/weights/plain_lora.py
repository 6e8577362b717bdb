"""The baseline that a user with labels would otherwise try: one LoRA, on a bare prompt.

It uses coevo's own trainer, so it has the same speed, rank and optimiser. All of its minutes go on
the labels, with no rehearsal, and its learning rate decays to zero over them.
"""

import re
from random import Random

from archive.episodes import ModelCall
from archive.records import Harness, Pairing, RowSource
from coevo.running.engine import Engine
from harness_gen.constants import read_constants, set_constants
from harness_gen.files import ENTRY
from harness_gen.templates import build_template
from model_ops.checkpoints.facts import ModelFacts
from model_ops.jobs import CrossEntropy, SftSettings

_MOST_EPOCHS = 10


def train_plain_lora(engine: Engine, minutes: float, learning_rate: float | None) -> Pairing:
    suite, train, seed = engine.inputs.suite, engine.inputs.splits.train, engine.campaign.seed
    # A longer instruction would only leave it time for fewer rows.
    instruction = re.split(r"(?<=\.) ", suite.instruction)[0]
    source = build_template("direct", suite, train, ModelFacts("policy", hosted=False)).files[ENTRY]
    source = set_constants(source, {"INSTRUCTION": instruction})
    harness = engine.runner.store.add_harness(Harness(files={ENTRY: source}))
    for earlier in engine.runner.store.checkpoints.all():
        if earlier.training:
            return Pairing(harness=harness, checkpoint=earlier.id)
    shows_inputs = read_constants(source)["SHOW_INPUTS"]
    checkpoints, rows = engine.policy.checkpoints, []
    for task in Random(seed).sample(train, len(train)):
        context = "".join(f"{k}:\n{v}\n\n" for k, v in task.inputs.items() if shows_inputs)
        messages = [
            {"role": "system", "content": instruction},
            {"role": "user", "content": context + task.prompt},
        ]
        tokens = checkpoints.tokenise(ModelCall(request={"messages": messages}, text=task.answer))
        rows.append((RowSource(episode="", step=0, source="reference"), tokens))
    checkpoints.support()  # This loads the trainer's libraries before the clock starts.
    settings = SftSettings(epochs=_MOST_EPOCHS, learning_rate=learning_rate, rehearsal=0)
    with engine.runner.ledger.lifting("seconds"):
        checkpoint = checkpoints.train(
            engine.policy.start.id,
            rows,
            CrossEntropy(),
            settings,
            seed=seed,
            max_seconds=60 * minutes,
        )
    return Pairing(harness=harness, checkpoint=checkpoint.id)
