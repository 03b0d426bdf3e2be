"""The solve with one huge factor eliminated, in time and memory linear in its levels.

The Gram matrix is [[A, Cᵀ], [C, D]], where D has a small block for each level. If the levels' own weights
have the covariance σ²W given all the others, those others see the Schur complement A − CᵀWC.
Arrays with something for every level have the level as their last axis, along which NumPy is quick.
"""
