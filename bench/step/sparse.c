/* Adam on 1,000 rows of an embedding table, which should cost the same in a table of any length. */
#include "step/contenders.h"

enum {
    ROWS_TOUCHED = 1000,
    ROW_LENGTH = 16,
    VALUES = ROWS_TOUCHED * ROW_LENGTH,
    SHORT_TABLE = 100 * 1000,
    BATCHES = 1000, /* of rows, taken in turn, so that no cache holds a long table's */
    INDICES = BATCHES * ROWS_TOUCHED
};

typedef struct {
    talweg_optimizer *opt;
    talweg_tensor *table;
    cl_mem indices, gradients;
    size_t batch;
} sparse_run;

/* Scattered, and without repeats in a batch, since the factor is a prime. */
static cl_int row_at(size_t entry, size_t rows)
{
    return (cl_int)(entry * UINT64_C(2654435761) % rows);
}

static bool run(double *seconds, void *state, size_t steps)
{
    sparse_run *s = state;
    const double start = now();
    for (size_t i = 0; i < steps; i++, s->batch = (s->batch + 1) % BATCHES) {
        TRY_TALWEG(talweg_set_rows(s->table, (talweg_view){s->indices, s->batch * ROWS_TOUCHED},
                                   (talweg_view){s->gradients}, ROWS_TOUCHED));
        TRY_TALWEG(talweg_step(s->opt));
    }
    TRY_TALWEG(talweg_wait(s->opt));
    *seconds = now() - start;
    return true;
}

static void close_sparse(void *state)
{
    sparse_run *s = state;
    talweg_optimizer_destroy(s->opt);
    release_buffer(s->indices);
    release_buffer(s->gradients);
    free(s);
}

/* From zeros, Adam's first step moves each touched element by the rate, and no other at all. */
static bool check(sparse_run *s, size_t rows, float *values)
{
    double seconds;
    TRY(run(&seconds, s, 1));
    TRY_TALWEG(talweg_read(s->table, "param", values, rows * ROW_LENGTH));
    for (size_t i = 0; i < VALUES; i++) {
        float *value = &values[(size_t)row_at(i / ROW_LENGTH, rows) * ROW_LENGTH + i % ROW_LENGTH];
        if (!(fabsf(*value + copysignf(1e-3F, random_numbers()->gradients[i])) < 1e-7F))
            return FAIL("talweg is wrong: value %zu of the batch moved by %.9g", i, *value);
        *value = 0;
    }
    for (size_t i = 0; i < rows * ROW_LENGTH; i++)
        if (values[i] != 0)
            return FAIL("talweg is wrong: row %zu moved, and had no gradient", i / ROW_LENGTH);
    return true;
}

static bool open_table(bench_race *race, const char *name, size_t rows)
{
    const size_t bytes = rows * ROW_LENGTH * sizeof(float);
    if (!admits(race, name, 3.0 * (double)bytes))
        return true;
    sparse_run *s = allocate(1, sizeof *s);
    bench_contender *self = enter(race, (bench_contender){name, "", s, run, close_sparse});
    snprintf(self->form, sizeof self->form, "%zu rows", rows);
    talweg_device *device = race->session->device;
    TRY_TALWEG(talweg_optimizer_create(&s->opt, device, "adam sparse=true"));
    TRY_TALWEG(
        talweg_add_tensor(&s->table, s->opt, "table", 2, (const size_t[]){rows, ROW_LENGTH}, NULL));
    TRY_TALWEG(talweg_allocate(s->opt));
    static cl_int indices[INDICES];
    for (size_t i = 0; i < INDICES; i++)
        indices[i] = row_at(i, rows);
    TRY(create_buffer(&s->indices, device, sizeof indices, indices));
    TRY(create_buffer(&s->gradients, device, VALUES * sizeof(float), random_numbers()->gradients));
    float *values = allocate(bytes, 1);
    const bool ok = check(s, rows, values);
    free(values);
    return ok;
}

bool open_sparse(bench_race *race, model_recipe model)
{
    (void)model;
    race->elements = VALUES;
    size_t rows = (size_t)SHORT_TABLE * (race->session->quick ? 10 : 100);
    while (rows * ROW_LENGTH * sizeof(float) > race->session->max_allocation)
        rows /= 2;
    return open_table(race, "talweg", rows) && open_table(race, "short", SHORT_TABLE);
}
