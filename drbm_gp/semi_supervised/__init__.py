"""Training on the unlabelled rows. A teacher, a GP on their graph, gives them soft labels, and a network learns those.

`fitting` has the whole path for a GP, and `classification` that for a classification RBM.
"""
