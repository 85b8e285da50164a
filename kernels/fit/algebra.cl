/* The normal equations of each lane's fit. */
#pragma once

#include "fit/functions.cl"

/* A symmetric matrix is its lower triangle, row by row. */
#define FIT_TRIANGLE (FIT_UNKNOWNS * (FIT_UNKNOWNS + 1) / 2)
#define FIT_AT(row, column) ((row) * ((row) + 1) / 2 + (column))

/* L D L^T, with the inverse of D in the place of L's diagonal of ones. */
typedef struct {
    tw_vec entries[FIT_TRIANGLE];
    tw_mask is_singular;
} tw_factors;

/* Factors the matrix with `shift` added to its diagonal, without the unknowns that are `held`. A
 * pivot below `tolerance` times its diagonal is rounding error, and is raised to that. */
INLINE void tw_factor(tw_factors *out, const tw_vec *matrix, const tw_vec *shift,
                      const tw_mask *held, tw_vec tolerance)
{
    out->is_singular = 0;
    FOR_INDICES (i, FIT_UNKNOWNS) {
        const tw_vec diagonal = matrix[FIT_AT(i, i)] + shift[i];
        tw_vec row[FIT_UNKNOWNS], pivot = diagonal;
        FOR_UNKNOWNS (j, 0, i) {
            row[j] = matrix[FIT_AT(i, j)];
            FOR_UNKNOWNS (k, 0, j)
                row[j] -= row[k] * out->entries[FIT_AT(j, k)];
            out->entries[FIT_AT(i, j)] = row[j] * out->entries[FIT_AT(j, j)];
            pivot -= row[j] * out->entries[FIT_AT(i, j)];
        }
        const tw_mask is_sound = pivot > tolerance * diagonal;
        const tw_vec inverse = 1 / (is_sound ? pivot : tolerance * diagonal);
        out->entries[FIT_AT(i, i)] = !held[i] && tw_is_finite(inverse) ? inverse : 0;
        out->is_singular |= !held[i] && !(is_sound && tw_is_finite(inverse));
    }
}

/* Sets `x` to the inverse of L times `b`, and returns b^T A^-1 b. */
INLINE tw_vec tw_solve_forward(tw_vec *x, const tw_factors *factors, const tw_vec *b)
{
    tw_vec form = 0;
    FOR_INDICES (i, FIT_UNKNOWNS) {
        x[i] = b[i];
        FOR_UNKNOWNS (j, 0, i)
            x[i] -= factors->entries[FIT_AT(i, j)] * x[j];
        form += x[i] * factors->entries[FIT_AT(i, i)] * x[i];
    }
    return form;
}

/* Solves A x = b. The unknowns that are held get 0. */
INLINE void tw_solve(tw_vec *x, const tw_factors *factors, const tw_vec *b)
{
    tw_solve_forward(x, factors, b);
    FOR_INDICES (back, FIT_UNKNOWNS) {
        const int i = FIT_UNKNOWNS - 1 - back;
        x[i] *= factors->entries[FIT_AT(i, i)];
        FOR_UNKNOWNS (j, i + 1, FIT_UNKNOWNS)
            x[i] -= factors->entries[FIT_AT(j, i)] * x[j];
    }
}
