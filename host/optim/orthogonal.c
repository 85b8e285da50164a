/* A Newton-Schulz iteration is X = Z X, with Z = a I + b R + c R^2 and R = X X^T. Each later R is
 * Z R Z, so a round of several iterations can run on these small symmetric matrices alone, and then
 * multiply X by the product of its Zs. This is Gram Newton-Schulz
 * (dao-lab.ai/blog/2026/gram-newton-schulz). A tall X takes R = X^T X, and its Zs from the right.
 */
#include "optim/orthogonal.h"

#include <stdlib.h>

#include "base/number.h"

/* A round magnifies the rounding errors of its first R, so it must be short. The first starts from
 * the smallest eigenvalues, which those errors hurt most. */
enum {
    FIRST_ROUND = 2,
    LATER_ROUNDS = 3
};

/* Matrices of one shape and group. */
typedef struct {
    const tw_stage *stage;
    size_t count;
    float a, b, c;
} matrix_batch;

static int compare_shapes(const void *a, const void *b)
{
    const talweg_tensor *x = *(talweg_tensor *const *)a, *y = *(talweg_tensor *const *)b;
    const size_t keys[][2] = {{tw_row_count(x), tw_row_count(y)},
                              {x->share_count, y->share_count},
                              {x->group, y->group},
                              {x->id, y->id}};
    for (size_t i = 0; i < TW_COUNT(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

void tw_sort_by_shape(tw_bank *bank)
{
    qsort(bank->tensors, bank->tensor_count, sizeof(talweg_tensor *), compare_shapes);
}

static tw_matrices transposed(tw_matrices m)
{
    m.transposed = true;
    return m;
}

static tw_matrices squares_in(const matrix_batch *batch, unsigned work, size_t side)
{
    return (tw_matrices){{batch->stage->work[work].handle}, side * side, side, side};
}

static talweg_status multiply(const matrix_batch *batch, tw_matrices out, tw_product product)
{
    return tw_multiply_matrices(&batch->stage->multiplier, batch->count, out, product);
}

static talweg_status multiply_to_symmetric(const matrix_batch *batch, tw_matrices out,
                                           tw_matrices a, tw_matrices b)
{
    return multiply(batch, out, (tw_product){a, b, .alpha = 1, .symmetric = true});
}

static talweg_status evaluate_polynomial(const matrix_batch *batch, tw_matrices z, tw_matrices r)
{
    return multiply(batch, z, (tw_product){r, r, r, batch->c, batch->b, batch->a, true});
}

static talweg_status run_round(const matrix_batch *batch, tw_matrices out, tw_matrices x,
                               size_t steps)
{
    const bool tall = x.rows > x.columns;
    const size_t side = tw_min(x.rows, x.columns);
    const tw_matrices r = squares_in(batch, WORK_GRAM, side);
    tw_matrices q = squares_in(batch, WORK_PRODUCT, side), z = q;
    tw_matrices spare = squares_in(batch, WORK_SPARE, side);

    TW_TRY(multiply_to_symmetric(batch, r, tall ? transposed(x) : x, tall ? x : transposed(x)));
    TW_TRY(evaluate_polynomial(batch, z, r));
    for (size_t step = 1; step < steps; step++) {
        TW_TRY(multiply_to_symmetric(batch, spare, z, r));
        TW_TRY(multiply_to_symmetric(batch, r, spare, z));
        z = squares_in(batch, WORK_POLYNOMIAL, side);
        TW_TRY(evaluate_polynomial(batch, z, r));
        const tw_matrices old = q;
        q = spare;
        spare = old;
        TW_TRY(multiply_to_symmetric(batch, q, z, old));
    }
    return multiply(batch, out, (tw_product){tall ? x : q, tall ? q : x, .alpha = 1});
}

/* Long rounds save a square matrix no work, so it takes the more accurate short ones. */
static size_t round_length(tw_matrices x, size_t done, size_t steps)
{
    return x.rows == x.columns ? 1 : tw_min(done ? LATER_ROUNDS : FIRST_ROUND, steps - done);
}

/* Rounds go back and forth between `home` and a copy, and begin where they will end at home. */
static talweg_status iterate(const matrix_batch *batch, tw_matrices home, size_t steps)
{
    tw_matrices places[] = {home, home};
    places[1].first = (talweg_view){batch->stage->work[WORK_COPY].handle};
    size_t rounds = 0;
    for (size_t done = 0; done < steps; done += round_length(home, done, steps))
        rounds++;
    if (rounds % 2)
        TW_TRY(tw_copy_bytes(batch->stage->bank.device, places[1].first.buffer, 0,
                             home.first.buffer, home.first.offset * sizeof(float),
                             batch->count * home.stride * sizeof(float)));
    for (size_t done = 0; rounds > 0; rounds--) {
        const size_t length = round_length(home, done, steps);
        TW_TRY(run_round(batch, places[(rounds - 1) % 2], places[rounds % 2], length));
        done += length;
    }
    return TALWEG_OK;
}

static float option(const tw_spec *spec, const char *name)
{
    return (float)spec->values[tw_spec_index(spec, name)];
}

static bool has_work(const tw_tensor_row *row)
{
    return row->count > 0 && !row->rests;
}

/* The number of tensors from `first` that go into one batch. */
static size_t batch_size(const tw_bank *bank, size_t first)
{
    const tw_tensor_row *rows = &bank->rows[first];
    const size_t side = tw_min(rows->row_count, rows->row_length);
    const size_t fitting = tw_min(BATCH_ELEMENTS / bank->tensors[first]->scratch_size,
                                  BATCH_GRAM_ELEMENTS / (side * side));
    const size_t most = tw_min(fitting, bank->tensor_count - first);
    size_t count = 1;
    while (count < most && has_work(&rows[count]) && rows[count].count == rows->count &&
           rows[count].row_count == rows->row_count && rows[count].group == rows->group)
        count++;
    return count;
}

static talweg_status orthogonalise_batch(const tw_stage *stage, const tw_group *groups,
                                         size_t first, size_t count)
{
    const tw_bank *bank = &stage->bank;
    const tw_tensor_row *row = &bank->rows[first];
    const tw_spec *spec = &groups[row->group].spec;
    const matrix_batch batch = {stage, count, option(spec, "ns_a"), option(spec, "ns_b"),
                                option(spec, "ns_c")};
    const tw_matrices home = {{bank->scratch.handle, row->scratch},
                              bank->tensors[first]->scratch_size,
                              row->row_count,
                              row->row_length};
    return iterate(&batch, home, (size_t)option(spec, "ns_steps"));
}

talweg_status tw_orthogonalise(const tw_stage *stage, const tw_group *groups)
{
    for (size_t first = 0, count; first < stage->bank.tensor_count; first += count) {
        count = 1;
        if (has_work(&stage->bank.rows[first])) {
            count = batch_size(&stage->bank, first);
            TW_TRY(orthogonalise_batch(stage, groups, first, count));
        }
    }
    return TALWEG_OK;
}
