/* An iteration is X = Z X, with Z = a I + b R + c R^2 and R = X X^T. Each later R is Z R Z, so a
 * round of several iterations can run on these small symmetric matrices alone, and then multiply X
 * by the product of its Zs. This is Gram Newton-Schulz (dao-lab.ai/blog/2026/gram-newton-schulz).
 * A tall X takes R = X^T X, and its Zs from the right. */
#include "drivers/newton_schulz.h"

#include <math.h>

#include "base/number.h"

/* A round magnifies the rounding errors of its first R, so it must be short. The first starts from
 * the smallest eigenvalues, which those errors hurt most. */
enum {
    FIRST_ROUND = 2,
    LATER_ROUNDS = 3
};

enum {
    SQUARE_GRAM,
    SQUARE_POLYNOMIAL,
    SQUARE_PRODUCT,
    SQUARE_SPARE
};

/* Amsel et al., 2025, arXiv 2505.16932. All but the last, which repeats, take x / 1.01, so that
 * rounding cannot carry a singular value out of the range that the next was made for. */
static tw_quintic polar_express(size_t step)
{
    static const double triples[][3] = {
        {8.287212, -23.595887, 17.300387}, {4.107059, -2.947850, 0.544843},
        {3.948691, -2.908902, 0.551819},   {3.318420, -2.488488, 0.510049},
        {2.300652, -1.668904, 0.418807},   {1.891301, -1.267996, 0.376804},
        {1.875001, -1.250002, 0.375000},   {1.875, -1.25, 0.375},
    };
    const size_t last = TW_COUNT(triples) - 1;
    const double *triple = triples[tw_min(step, last)], margin = step < last ? 1.01 : 1;
    return (tw_quintic){(float)(triple[0] / margin), (float)(triple[1] / pow(margin, 3)),
                        (float)(triple[2] / pow(margin, 5))};
}

static tw_matrices squares_for(const tw_newton_schulz *method, tw_matrices x, unsigned square)
{
    const uint32_t side = tw_min(x.batch.rows, x.batch.columns), area = side * side;
    const uint32_t sheet = x.batch.parts * area;
    return (tw_matrices){method->squares[square].handle,
                         x.tensors,
                         {x.batch.sheets, x.batch.parts, side, side},
                         {0, x.batch.sheets * sheet, sheet, area, side, 1}};
}

static talweg_status multiply_to_symmetric(const tw_newton_schulz *method, tw_matrices out,
                                           tw_matrices a, tw_matrices b)
{
    return tw_multiply_matrices(method->multiplier, out,
                                (tw_product){a, b, .alpha = 1, .symmetric = true});
}

static talweg_status evaluate(const tw_newton_schulz *method, tw_matrices z, tw_matrices r,
                              size_t step)
{
    const tw_quintic p = method->polar_express ? polar_express(step) : method->quintic;
    return tw_multiply_matrices(method->multiplier, z, (tw_product){r, r, r, p.c, p.b, p.a, true});
}

static talweg_status run_round(const tw_newton_schulz *method, tw_matrices out, tw_matrices x,
                               size_t first, size_t end)
{
    const bool tall = x.batch.rows > x.batch.columns;
    const tw_matrices r = squares_for(method, x, SQUARE_GRAM);
    tw_matrices q = squares_for(method, x, SQUARE_PRODUCT), z = q;
    tw_matrices spare = squares_for(method, x, SQUARE_SPARE);

    TW_TRY(
        multiply_to_symmetric(method, r, tall ? tw_transposed(x) : x, tall ? x : tw_transposed(x)));
    TW_TRY(evaluate(method, z, r, first));
    for (size_t step = first + 1; step < end; step++) {
        TW_TRY(multiply_to_symmetric(method, spare, z, r));
        TW_TRY(multiply_to_symmetric(method, r, spare, z));
        z = squares_for(method, x, SQUARE_POLYNOMIAL);
        TW_TRY(evaluate(method, z, r, step));
        const tw_matrices old = q;
        q = spare;
        spare = old;
        TW_TRY(multiply_to_symmetric(method, q, z, old));
    }
    return tw_multiply_matrices(method->multiplier, out,
                                (tw_product){tall ? x : q, tall ? q : x, .alpha = 1});
}

/* Long rounds save a square matrix no work, so it takes the more accurate short ones. */
static size_t end_of_round(const tw_newton_schulz *method, MatrixBatch batch, size_t first)
{
    const size_t length = batch.rows == batch.columns ? 1 : first ? LATER_ROUNDS : FIRST_ROUND;
    return tw_min(first + length, method->steps);
}

size_t tw_starting_place(const tw_newton_schulz *method, MatrixBatch batch)
{
    size_t place = 0;
    for (size_t step = 0; step < method->steps; step = end_of_round(method, batch, step))
        place = !place;
    return place;
}

talweg_status tw_orthogonalise(const tw_newton_schulz *method, const tw_matrices places[2])
{
    size_t place = tw_starting_place(method, places->batch);
    for (size_t first = 0, end; first < method->steps; first = end, place = !place) {
        end = end_of_round(method, places->batch, first);
        TW_TRY(run_round(method, places[!place], places[place], first, end));
    }
    return TALWEG_OK;
}
