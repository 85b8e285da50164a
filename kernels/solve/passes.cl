// All of the solvers' passes, as one program.
#include "solve/algebra.cl"
#include "solve/box.cl"
#include "solve/dense.cl"
#include "solve/history.cl"
#include "solve/squares.cl"
