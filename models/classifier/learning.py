"""Correcting the beliefs about a whole field with a user's answers about a few of its plants."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, log_expit, logit

from weedscout.models.classifier.basis import Basis, Described, Scaling
from weedscout.models.classifier.beliefs import Beliefs
from weedscout.models.classifier.patchiness import Places, patch_log_ratio
from weedscout.models.classifier.regression import Posterior, fit
from weedscout.models.detections import NO_PLANT
from weedscout.models.format.card import SURE_LABEL
from weedscout.models.traits import PLANT_CLASSES
from weedscout.parallel import by_blocks, one_blas_thread

MAX_PRIOR_LOGIT = 8.0  # However sure the rows are, a few answers can outweigh them.
SPARING_LOGIT = float(logit(SURE_LABEL))  # A plant is spared only if it is this sure not to be a weed.
PLANT_QUESTION, CROP_QUESTION, FIRST_SPECIES_QUESTION = range(3)
BLOCK_PLANTS = 8192  # The bumps of this many plants fit in the processor's cache.


@dataclass(frozen=True, eq=False, kw_only=True)
class Examples:
    """Plants whose classes a user has given."""

    plants: Described
    class_id: np.ndarray  # NO_PLANT where the user saw no plant
    weight: np.ndarray
    class_is_weed: np.ndarray  # for each class

    def __len__(self) -> int:
        return len(self.class_id)


def prior_logits(beliefs: Beliefs, class_count: int) -> np.ndarray:
    """Returns a column for each question: whether it is a plant, whether it is crop, and then each named species."""
    logits = np.column_stack([beliefs.plant_logit, beliefs.crop_logit, beliefs.species_logits(class_count)])
    logits = MAX_PRIOR_LOGIT * np.tanh(logits.astype(np.float32) / MAX_PRIOR_LOGIT)
    logits[:, [PLANT_QUESTION, CROP_QUESTION]] += SPARING_LOGIT  # The beliefs say yes only where they are this sure.
    return logits


def fit_questions(examples: Examples, inputs: np.ndarray) -> list[Posterior]:
    """Fits each of the questions that `prior_logits` lists. `inputs` has a row for each example."""
    class_id, class_count = examples.class_id, len(examples.class_is_weed)
    is_plant, is_weed = class_id != NO_PLANT, examples.class_is_weed[class_id]
    # Each question has its answers, and the examples that it applies to. A weed's species is asked only of weeds.
    questions = [(is_plant, np.ones(len(examples), bool)), (~is_weed, is_plant)]
    for species in range(len(PLANT_CLASSES), class_count):
        questions.append((class_id == species, is_plant & (is_weed == examples.class_is_weed[species])))
    priors = prior_logits(examples.plants.beliefs, class_count).T
    return [
        fit(inputs, prior, is_yes, examples.weight * applies)
        for prior, (is_yes, applies) in zip(priors, questions, strict=True)
    ]


@one_blas_thread()
def learn(field: Described, examples: Examples, places: Places | None = None) -> Beliefs:
    """Returns the beliefs about every plant of the field, once the examples have corrected them.

    With `places`, a doubtful plant is likelier a weed among other weeds than on clean ground.
    """
    if not len(examples) or not len(field):
        return field.beliefs
    scaling = Scaling.of(field)
    basis = Basis.around(points := scaling(examples.plants))
    weights = np.column_stack([posterior.weights for posterior in fit_questions(examples, basis.inputs(points))])
    log_crop_chance, weed_chance, sparing_logit = np.empty((3, len(field)), np.float32)

    def corrected(rows: slice) -> np.ndarray:
        plants = field[rows]
        logits = prior_logits(plants.beliefs, len(examples.class_is_weed)) + basis.combined(scaling(plants), weights)
        log_crop_chance[rows] = log_expit(logits[:, CROP_QUESTION])
        weed_chance[rows] = (expit(logits[:, PLANT_QUESTION]) * expit(-logits[:, CROP_QUESTION])).clip(1e-6, 1 - 1e-6)
        sparing_logit[rows] = -logit(weed_chance[rows]) - SPARING_LOGIT
        return logits

    logits = by_blocks(corrected, len(field), BLOCK_PLANTS)
    plant_logit = logits[:, PLANT_QUESTION]
    if places is not None:
        sparing_logit -= patch_log_ratio(places, weed_chance, plant_logit > 0)
    return replace(
        field.beliefs,
        # What is sprayed is a plant. What is spared is one only if crop is likelier than nothing.
        plant_logit=np.where(sparing_logit <= 0, np.maximum(plant_logit, 0), plant_logit + log_crop_chance),
        crop_logit=sparing_logit,
        species_logit=logits[:, FIRST_SPECIES_QUESTION:],
    )
