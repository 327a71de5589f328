"""A field's plants once the user's answers have taught its classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from weedscout.geo.plants import Plants
from weedscout.models.classifier.learning import Examples, learn
from weedscout.models.detections import NO_PLANT
from weedscout.models.format.card import ModelCard
from weedscout.survey.products.answers import UNMATCHED, Answers, match_answers
from weedscout.survey.products.plant_table import PlantTable
from weedscout.survey.store.corrections import Correction
from weedscout.survey.store.state import JournalState


@dataclass(frozen=True, eq=False, kw_only=True)
class TaughtField:
    table: PlantTable
    answers: Answers
    examples: Examples | None  # the answers that the classifier was fitted to; None if the model cannot be taught
    predicted: Plants  # the table's plants with the classifier's labels, even where an answer says otherwise
    lessons: tuple[list[Correction], int]  # the answers that it was made from, and the last id that teaches nothing

    @classmethod
    def of(cls, table: PlantTable, state: JournalState, earlier: Self | None = None) -> Self:
        """Returns `earlier` itself if it has this table and the same answers."""
        # Answers about plants, from an earlier model, mean nothing to one that describes cells.
        answered = [one for one in state.corrections if one.kind == "plant" and not table.card.describes_cells]
        forgotten_up_to = state.manifest.get("forgotten_up_to", 0)
        if earlier and earlier.table is table and earlier.lessons == (answered, forgotten_up_to):
            return earlier
        answers, predicted, examples = match_answers(table, answered, state.viewpoints), table.plants, None
        if (field := table.described) is not None:
            examples = answers.as_examples(field, after_id=forgotten_up_to)
            if len(examples):
                beliefs = learn(field, examples, table.places)
                class_id = beliefs.class_id(examples.class_is_weed)
                predicted = replace(predicted, class_id=class_id, certainty=beliefs.certainty)
        lessons = answered, forgotten_up_to
        return cls(table=table, answers=answers, examples=examples, predicted=predicted, lessons=lessons)

    def without_detections(self) -> Self:
        """Returns only the card, the rows and the answers. The rest is over a gigabyte for ten million plants."""
        none = Plants.join([])
        return replace(self, table=replace(self.table, plants=none, beliefs=None, source=""), predicted=none)

    @property
    def card(self) -> ModelCard:
        """The model's card, with any species that the user has named."""
        return self.answers.card

    @cached_property
    def is_answered(self) -> np.ndarray:
        """For each of the table's plants."""
        is_answered = np.zeros(len(self.predicted), bool)
        is_answered[self.answers.row[self.answers.row != UNMATCHED]] = True
        return is_answered

    def plants(self, then: Sequence[Plants] = ()) -> Plants:
        """Returns the plants of the map, without their traits, followed by those of `then`.

        Plants that were answered keep their answers, and come last.
        """
        answered = replace(self.answers.plants, score=self.answers.plants.certainty)
        unanswered = np.flatnonzero(~self.is_answered & (self.predicted.class_id != NO_PLANT))
        return self.predicted.some_and(unanswered, Plants.join([answered[answered.class_id != NO_PLANT], *then]))

    @property
    def green(self) -> Plants:
        """The patches of green that neither a detection nor an answer explains."""
        return self.table.green[~self.answers.is_green_answered]
