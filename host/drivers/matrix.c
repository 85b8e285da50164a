/* Makes each matrix of a bank orthogonal, for Muon.
 *
 * A Newton-Schulz iteration is X = Z X, with Z = a I + b R + c R^2 and R = X X^T. Each later R is
 * Z R Z, so a round of several iterations can run on these small symmetric matrices alone, and then
 * multiply X by the product of its Zs. This is Gram Newton-Schulz
 * (dao-lab.ai/blog/2026/gram-newton-schulz). A tall X takes R = X^T X, and its Zs from the right.
 */

#include <string.h>

#include "drivers/driver.h"

/* A round magnifies the rounding errors of its first R, so it must be short. The first starts from
 * the smallest eigenvalues, which those errors hurt most. */
enum {
    FIRST_ROUND = 2,
    LATER_ROUNDS = 3
};

/* A batch is one matrix, or as many as stay within both of these. */
enum {
    BATCH_ELEMENTS = 1 << 25,
    BATCH_GRAM_ELEMENTS = 1 << 23
};

/* The work buffers: a copy of a batch, and four with a square for each of its matrices. */
enum {
    WORK_COPY,
    WORK_GRAM,
    WORK_POLYNOMIAL,
    WORK_PRODUCT,
    WORK_SPARE
};

/* Matrices of one shape and group. */
typedef struct {
    const tw_workspace *work;
    size_t count;
    float a, b, c;
} matrix_batch;

static int compare_shapes(const void *a, const void *b)
{
    const talweg_tensor *x = *(talweg_tensor *const *)a, *y = *(talweg_tensor *const *)b;
    const size_t keys[][2] = {{tw_row_count(x), tw_row_count(y)},
                              {x->layout.span.count, y->layout.span.count},
                              {x->group, y->group},
                              {x->id, y->id}};
    for (size_t i = 0; i < TW_COUNT(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

static tw_matrices transposed(tw_matrices m)
{
    m.transposed = true;
    return m;
}

static tw_matrices squares_in(const matrix_batch *batch, unsigned work, size_t side)
{
    return (tw_matrices){{batch->work->buffers[work].handle}, side * side, side, side};
}

static talweg_status multiply(const matrix_batch *batch, tw_matrices out, tw_product product)
{
    return tw_multiply_matrices(&batch->work->multiplier, batch->count, out, product);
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
    places[1].first = (talweg_view){batch->work->buffers[WORK_COPY].handle};
    size_t rounds = 0;
    for (size_t done = 0; done < steps; done += round_length(home, done, steps))
        rounds++;
    if (rounds % 2)
        TW_TRY(tw_copy_bytes(batch->work->multiplier.device, places[1].first.buffer, 0,
                             home.first.buffer, home.first.offset * sizeof(float),
                             batch->count * home.stride * sizeof(float)));
    for (size_t done = 0; rounds > 0; rounds--) {
        const size_t length = round_length(home, done, steps);
        TW_TRY(run_round(batch, places[(rounds - 1) % 2], places[rounds % 2], length));
        done += length;
    }
    return TALWEG_OK;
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

static float option(const talweg_rule *rule, const tw_settings *group, const char *name)
{
    size_t index = 0;
    while (strcmp(rule->options[index].name, name) != 0)
        index++;
    return group->rule_values[3 * index];
}

static talweg_status orthogonalise(const tw_workspace *work, const tw_bank *bank,
                                   const talweg_rule *rule, const tw_settings *groups)
{
    for (size_t first = 0, count; first < bank->tensor_count; first += count) {
        const tw_tensor_row *row = &bank->rows[first];
        count = has_work(row) ? batch_size(bank, first) : 1;
        if (!has_work(row))
            continue;
        const tw_settings *group = &groups[row->group];
        const matrix_batch batch = {work, count, option(rule, group, "ns_a"),
                                    option(rule, group, "ns_b"), option(rule, group, "ns_c")};
        const tw_matrices home = {{bank->scratch.handle, row->scratch},
                                  bank->tensors[first]->scratch_size,
                                  row->row_count,
                                  row->row_length};
        TW_TRY(iterate(&batch, home, (size_t)option(rule, group, "ns_steps")));
    }
    return TALWEG_OK;
}

static size_t scratch_floats(const talweg_tensor *tensor, tw_profile profile)
{
    (void)profile;
    return tw_round_up(tensor->layout.span.count, TW_ALIGNMENT);
}

static void size_buffers(uint64_t bytes[TW_WORK_BUFFERS], const tw_bank *bank)
{
    uint64_t total = 0, largest = BATCH_ELEMENTS, grams = 0, largest_gram = BATCH_GRAM_ELEMENTS;
    for (size_t i = 0; i < bank->tensor_count; i++) {
        const talweg_tensor *tensor = bank->tensors[i];
        const uint64_t size = scratch_floats(tensor, bank->profile);
        const uint64_t side = size ? tw_min(tw_row_count(tensor), tw_row_length(tensor)) : 0;
        total += size;
        largest = tw_max(largest, size);
        grams += side * side;
        largest_gram = tw_max(largest_gram, side * side);
    }
    bytes[WORK_COPY] = sizeof(float) * tw_min(total, largest);
    for (size_t i = WORK_GRAM; i <= WORK_SPARE; i++)
        bytes[i] = sizeof(float) * tw_min(grams, largest_gram);
}

const tw_driver tw_matrix_driver = {
    .source = "drivers/matrix.cl",
    .passes = {TW_NORM_PASSES, {"tw_normalise"}},
    .refuses = {"row_mask"},
    .reason = "it needs whole tensors",
    .least_rank = 2,
    .whole_tensors = true,
    .preconditions = true,
    .compare = compare_shapes,
    .scratch_floats = scratch_floats,
    .size_buffers = size_buffers,
    .multiply = orthogonalise,
};
