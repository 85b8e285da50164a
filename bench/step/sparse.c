/* Adam on 1,000 rows of an embedding table, which should cost the same in a table of any length. */
#include <math.h>
#include <stdlib.h>

#include "harness/race.h"
#include "step/model.h"
#include "workloads.h"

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

static bool create_batches(sparse_run *s, talweg_device *device, size_t rows)
{
    static cl_int indices[INDICES];
    for (size_t i = 0; i < INDICES; i++)
        indices[i] = row_at(i, rows);
    return create_buffer(&s->indices, device, sizeof indices, indices) &&
           create_buffer(&s->gradients, device, VALUES * sizeof(float),
                         random_numbers()->gradients);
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

static bool open_table(bench_race *race, const bench_session *session, const char *name,
                       size_t rows)
{
    const size_t bytes = rows * ROW_LENGTH * sizeof(float);
    if (!admits(session, race, name, 3.0 * (double)bytes))
        return true;
    sparse_run *s = calloc(1, sizeof *s);
    TRY(s || FAIL("out of memory"));
    bench_contender *self = enter(race, (bench_contender){name, "", s, run, close_sparse});
    snprintf(self->form, sizeof self->form, "%zu rows", rows);
    TRY_TALWEG(talweg_optimizer_create(&s->opt, session->device, "adam sparse=true"));
    TRY_TALWEG(
        talweg_add_tensor(&s->table, s->opt, "table", 2, (const size_t[]){rows, ROW_LENGTH}, NULL));
    TRY_TALWEG(talweg_allocate(s->opt));
    TRY(create_batches(s, session->device, rows));
    float *values = malloc(bytes);
    const bool ok = values ? check(s, rows, values) : FAIL("out of memory");
    free(values);
    return ok;
}

void race_sparse_rows(bench_session *session)
{
    bench_race race = {"sparse", "Adam on 1,000 rows of 16, in a long table and a short one",
                       VALUES};
    if (!wants_race(session, &race))
        return;
    size_t rows = (size_t)SHORT_TABLE * (session->quick ? 10 : 100);
    while (rows * ROW_LENGTH * sizeof(float) > session->max_allocation)
        rows /= 2;
    run_race(session, &race,
             open_table(&race, session, "talweg", rows) &&
                 (race.count == 0 || open_table(&race, session, "short", SHORT_TABLE)));
}
