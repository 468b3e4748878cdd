"""Item content as feature vectors, shared by the models that use attributes, text or supplied vectors."""
