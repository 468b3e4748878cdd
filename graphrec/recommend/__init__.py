"""Convert model scores to ranked lists: id mapping, rules, top-k selection and the popularity fallback."""
