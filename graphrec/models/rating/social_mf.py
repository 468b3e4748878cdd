"""SocialMF (Jamali and Ester, 2010): a user's vector is regularized toward the mean of the users they trust."""

from typing import override

import numpy as np
from scipy.sparse import csr_array, eye_array

from graphrec.data.arrays.matrices import normalize_row_sums
from graphrec.data.dataset import Dataset
from graphrec.models.rating.factorization import SocialStep
from graphrec.models.rating.social import SocialFactorModel, SocialSettings, normalize_trust


class SocialMF(SocialFactorModel[SocialSettings]):
    """Adds social * sum over trusting users of |p_u - sum_v T_uv p_v|^2, where a row of T sums to 1."""

    name = "social-mf"

    @override
    def create_social_step(self, rated: csr_array, data: Dataset, rng: np.random.Generator) -> SocialStep:
        trust = normalize_row_sums(normalize_trust(data.follows))
        differences = (eye_array(trust.shape[0], format="csr") - trust)[np.flatnonzero(np.diff(trust.indptr))]
        return self.create_smoothing_step(differences * np.sqrt(self.settings.social))
