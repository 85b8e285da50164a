/* Square matrices over a space's vectors, row-major. None of these calls waits. */
#ifndef TW_SOLVE_DENSE_H
#define TW_SOLVE_DENSE_H

#include "solve/solver.h"

/* The bytes of `count` matrices. Refuses a size past what the device can hold. */
talweg_status tw_matrices_plan(uint64_t *bytes, const talweg_solver *solver, size_t count);
talweg_status tw_matrix_create(tw_buffer *out, const tw_space *space);

/* out = the symmetric part of `matrix`, plus a diagonal of `shift` times a power of the scale. */
talweg_status tw_matrix_shift(const tw_space *space, tw_buffer out, tw_term matrix, double shift,
                              int power);
/* out = matrix vector */
talweg_status tw_matrix_apply(const tw_space *space, tw_buffer out, tw_term matrix,
                              tw_buffer vector);
/* matrix += u v' + v u' */
talweg_status tw_matrix_add_outer(const tw_space *space, tw_buffer matrix, tw_buffer u,
                                  tw_buffer v);
/* Replaces `matrix` by its Cholesky factor, which holds NaN if it is not positive definite. */
talweg_status tw_matrix_factor(const tw_space *space, tw_buffer matrix);
/* Replaces `vector` by the solution of matrix x = vector, given that factor. */
talweg_status tw_matrix_substitute(const tw_space *space, tw_buffer factor, tw_buffer vector);

#endif
