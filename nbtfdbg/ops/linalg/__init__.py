"""Products, solvers and decompositions of matrices."""
