"""SoRec (Ma et al., 2008): joint factorization of the rating and trust matrices, with shared user vectors."""

from typing import override

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import replace_values
from graphrec.data.dataset import Dataset
from graphrec.models.rating.factorization import (
    INITIAL_STANDARD_DEVIATION,
    SGDParameters,
    SocialStep,
    run_sgd_epoch,
)
from graphrec.models.rating.social import SocialFactorModel, SocialSettings, normalize_trust


class SoRec(SocialFactorModel[SocialSettings]):
    """Adds social * sum over links of (confidence_uv - p_u.z_v)^2. The matrix z is used only in training."""

    name = "sorec"

    @override
    def create_social_step(self, rated: csr_array, data: Dataset, rng: np.random.Generator) -> SocialStep:
        from graphrec.kernels.ratings import shuffle_entries
        from graphrec.kernels.skipgram.sgns import allocate_table

        settings, trust = self.settings, normalize_trust(data.follows)
        out_degrees, in_degrees = np.diff(trust.indptr), np.bincount(trust.indices, minlength=trust.shape[1])
        # A link's confidence rises with its target's in-degree and falls with its source's out-degree.
        target_in_degrees, source_out_degrees = (
            in_degrees[trust.indices],
            out_degrees[ragged.get_row_indices(trust.indptr)],
        )
        entries = shuffle_entries(
            replace_values(
                trust, trust.data * np.sqrt(target_in_degrees / (target_in_degrees + source_out_degrees))
            ),
            rng,
        )
        z = allocate_table(len(in_degrees), settings.dim + 2)
        z[:, : settings.dim] = rng.normal(0, INITIAL_STANDARD_DEVIATION, (len(z), settings.dim))
        is_factor = np.arange(z.shape[1]) < settings.dim
        gain, zeros = settings.social * is_factor, 0.0 * is_factor
        trustee_parameters = SGDParameters(z, in_degrees, gain, zeros, settings.shrink * is_factor)

        def apply_step(users: np.ndarray, learning_rate: float) -> None:
            run_sgd_epoch(
                entries,
                SGDParameters(users, out_degrees, gain, zeros, zeros),
                trustee_parameters,
                learning_rate,
            )

        return apply_step
