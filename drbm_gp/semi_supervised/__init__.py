"""Training on the unlabelled rows. A teacher, the automatic GP, gives them soft labels, and a network learns those.

`fitting` has the whole path for a GP, and `classification` that for a classification RBM.
"""
