"""Guards general ability in SFT, by holding the model to its old predictions on general exchanges.

The loss is the KL divergence over the whole vocabulary. Training on the replies themselves would
not do: the model learns those few by heart, and forgets the rest as before.

The exchanges are model-written. None is among the questions with which the report measures general
ability (evaluators/holdout/off_task.py), and none asks for the same facts.
"""

from contextlib import nullcontext
from random import Random
from typing import Any

import torch
from torch.nn.functional import kl_div

from archive.episodes import Sampled
from model_ops.local.serving.dialect import prompt_tokens
from model_ops.local.training.labels import labelled, labelled_logits, parts_of

_WEIGHT = 1.0  # against the loss of the batch that it joins
_EXCHANGES = (
    ("Hello! How are you today?", "Hello! I'm doing well, thank you. How can I help?"),
    ("Why do leaves turn brown?", "Leaves turn brown in the cold because their chlorophyll fades."),
    ("How long should an egg boil?", "An egg should boil for about ten minutes."),
    ("Who discovered penicillin?", "Penicillin was discovered by Alexander Fleming in 1928."),
    ("What does a thermometer measure?", "A thermometer measures temperature."),
    ("Name a river in Germany.", "The Rhine is a river in Germany, and so is the Elbe."),
    ("Where do penguins live?", "Penguins live in Antarctica and the Southern Hemisphere."),
    ("When did people first land on the Moon?", "People first landed on the Moon in July 1969."),
    ("Is a whale a fish?", "No, a whale is a mammal. It breathes air and feeds its young milk."),
    ("Which metal is liquid at room temperature?", "The metal that is liquid is mercury."),
    ("Write a line of a poem about rain.", "The rain falls softly on the roofs of the town."),
    (
        "Tell me a short joke.",
        "Why did the scarecrow win a prize? He was outstanding in his field.",
    ),
    ("Suggest a name for a bakery.", 'How about "The Golden Crust"?'),
    ("Give me one tip for sleeping better.", "Go to bed and wake up at the same time every day."),
    ("Explain inflation in one sentence.", "Inflation is a general rise in prices over time."),
    ("Define the word 'fragile'.", "Fragile means easily broken or damaged."),
    ("Fix the grammar: she don't like it.", "She doesn't like it."),
    ("Make this polite: send me the file.", "Could you please send me the file?"),
    ("Summarise: We put off the match since it snowed.", "The match was postponed due to snow."),
    ("How do you say 'good night' in Italian?", "In Italian, 'good night' is 'buona notte'."),
    ("What is 14 times 3?", "14 times 3 is 42."),
    ("I have ten pens and lose two. How many are left?", "You have 10 - 2 = 8 pens left."),
    ("Sort these numbers: 8, 2, 5.", "In ascending order, they are 2, 5, 8."),
    ("How do I print text in JavaScript?", 'Use `console.log("text");` to print it.'),
    ("What is a database index for?", "An index speeds up queries by finding rows quickly."),
    ("My laptop will not start. What now?", "First, check that the power cable is plugged in."),
    ("List three vegetables.", "Three vegetables are carrots, broccoli and spinach."),
    ("Is this positive or negative? 'A waste of money.'", "That is a negative review."),
    ("I am nervous about an interview.", "It's normal to feel nervous. Take a deep breath."),
    ("What should I see in Peru?", "You should see Machu Picchu, the Inca city in the Andes."),
    ("Which is the highest mountain?", "The highest mountain is Mount Everest, in the Himalayas."),
    ("Who composed The Magic Flute?", "The Magic Flute was composed by Wolfgang Amadeus Mozart."),
    ("What is the currency of India?", "The currency of India is the rupee."),
    ("Which animal has a trunk?", "The animal that has a trunk is the elephant."),
    ("What is paper made of?", "Paper is made of wood pulp from trees."),
    ("What is another word for quick?", "Another word for quick is fast."),
    ("In which city is the Colosseum?", "The Colosseum is in Rome, Italy."),
    ("What do plants need to grow?", "Plants need sunlight, water, air and nutrients to grow."),
    ("Which sport uses a racket and a net?", "Tennis uses a racket and a net, as does badminton."),
    ("Thanks, that was helpful!", "You're welcome! I'm glad I could help."),
)


class Rehearsal:
    def __init__(self, model: Any, tokenizer: Any, count: int, seed: int) -> None:
        """Prepare for `count` exchanges. Call this before training changes the model."""
        self._model, self._inputs, self.used = model, [], 0
        for request, reply in Random(seed).sample(_EXCHANGES, min(count, len(_EXCHANGES))):
            row = Sampled(
                prompt_ids=prompt_tokens(
                    tokenizer, {"messages": [{"role": "user", "content": request}]}
                ),
                completion_ids=tokenizer.encode(reply, add_special_tokens=False),
            )
            self._inputs += parts_of(model, [labelled(row)])
        # Earlier rounds' changes are in the adapter, so without it the model is as it first was.
        without_adapter = getattr(model, "disable_adapter", nullcontext)
        with torch.no_grad(), without_adapter():
            self._targets = [self._predictions(inputs) for inputs in self._inputs]

    def _predictions(self, inputs: dict[str, Any]) -> torch.Tensor:
        return labelled_logits(self._model, **inputs)[0].log_softmax(-1)

    def next_loss(self) -> torch.Tensor:
        """Return how far the model has moved on the next exchange."""
        number, self.used = self.used % len(self._inputs), self.used + 1
        predictions = self._predictions(self._inputs[number])
        divergence = kl_div(
            predictions, self._targets[number], log_target=True, reduction="batchmean"
        )
        return _WEIGHT * divergence
