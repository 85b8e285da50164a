#include <stdlib.h>

#include <talweg/host.h>
#include <talweg/shard.h>

#include "layer/scenario.h"

enum {
    SIZE = 4,
    PAGE = 4096
};

static const size_t shape[] = {2, 2};
static const float values[SIZE] = {1, -2, 3, -4};

static void open_devices(scene *s)
{
    size_t count;
    char description[256];
    CALL(talweg_device_count(&count));
    CALL(talweg_device_describe(description, sizeof description, 0));
    CALL(talweg_device_open(&s->own_device, NULL));
    CALL(talweg_device_tune(s->own_device, "gpu"));
}

/* On a device of its own, since the lent one has its programs already. */
static void compile(scene *s)
{
    const talweg_rule rule = {
        "halving",
        .source = "vec half_of(vec x) { return x / 2; }\n"
                  "vec rule_update(vec w, vec g, State *s, Options o) { return half_of(w); }",
    };
    CALL(talweg_device_from_queue(&s->own_device, talweg_device_queue(s->device)));
    CALL(talweg_register_rule(s->own_device, &rule));
}

static void build(scene *s)
{
    talweg_tensor *a, *b;
    const char *spec;
    uint64_t bytes;
    CALL(talweg_optimizer_create(&s->opt, s->device, s->spec));
    CALL(talweg_add_group(s->opt, "other", "adagrad initial_accumulator_value=2"));
    CALL(talweg_add_tensor(&a, s->opt, "a", 2, shape, NULL));
    CALL(talweg_allocate(s->opt));
    CALL(talweg_add_tensor(&b, s->opt, "b", 2, shape, "other"));
    CALL(talweg_memory(&bytes, s->opt, NULL));
    CALL(talweg_allocate(s->opt));
    CALL(talweg_get_spec(&spec, s->opt, "other"));
    CALL(talweg_write(a, "param", values, SIZE));
    CALL(talweg_write(a, "exp_avg", values, SIZE));
    CALL(talweg_read(a, "param", s->results, SIZE));
    CALL(talweg_read(a, "exp_avg", s->results + SIZE, SIZE));
    CALL(talweg_read(b, "sum", s->results + 2 * SIZE, SIZE));
    s->results[3 * SIZE] = (float)bytes;
}

/* Leaves `*w` NULL if it gave up. */
static void set_up(talweg_tensor **w, scene *s)
{
    talweg_tensor *tensor;
    *w = NULL;
    CALL(talweg_optimizer_create(&s->opt, s->device, s->spec));
    CALL(talweg_add_tensor(&tensor, s->opt, "w", 2, shape, NULL));
    CALL(talweg_allocate(s->opt));
    CALL(talweg_write(tensor, "grad", values, SIZE));
    *w = tensor;
}

static void train(scene *s)
{
    talweg_tensor *w;
    talweg_stats stats;
    uint64_t steps;
    set_up(&w, s);
    if (!w)
        return;
    CALL(talweg_set_steps(w, 5));
    ADVANCE(talweg_step(s->opt));
    CALL(talweg_stats_request(s->opt));
    CALL(talweg_configure(s->opt, NULL, "momentum=0.5 loss_scale=2"));
    CALL(talweg_set(s->opt, NULL, "lr", 0.25));
    ADVANCE(talweg_step(s->opt));
    CALL(talweg_zero_grad(s->opt));
    CALL(talweg_wait(s->opt));
    CALL(talweg_stats_read(&stats, s->opt, NULL));
    CALL(talweg_get_steps(&steps, w));
    CALL(talweg_read(w, "param", s->results, SIZE));
    s->results[SIZE] = (float)steps;
    s->results[SIZE + 1] = (float)stats.step;
}

static void watch_norms(scene *s)
{
    talweg_tensor *w;
    talweg_tensor_stats stats;
    set_up(&w, s);
    if (!w)
        return;
    CALL(talweg_set_clip_average(w, 0.5, 9));
    ADVANCE(talweg_step(s->opt));
    CALL(talweg_tensor_stats_read(&stats, s->opt, 1));
    s->results[0] = (float)stats.update_norm;
}

static void displace(scene *s)
{
    talweg_tensor *w;
    set_up(&w, s);
    if (!w)
        return;
    CALL(talweg_ascend(s->opt, 0.5));
    ADVANCE(talweg_step(s->opt));
    CALL(talweg_swap_in_average(s->opt));
    CALL(talweg_read(w, "param", s->results, SIZE));
    CALL(talweg_swap_out_average(s->opt));
    CALL(talweg_read(w, "param", s->results + SIZE, SIZE));
}

static void bind_buffers(scene *s)
{
    talweg_tensor *w;
    CALL(talweg_optimizer_create(&s->opt, s->device, s->spec));
    CALL(talweg_add_tensor(&w, s->opt, "w", 2, shape, NULL));
    CALL(talweg_bind(w, "param", s->buffer, 1));
    CALL(talweg_bind(w, "grad", NULL, 0));
    CALL(talweg_allocate(s->opt));
    CALL(talweg_bind(w, "grad", s->buffer, 9));
    ADVANCE(talweg_step_after(s->opt, 0, NULL, &s->event));
    CALL(talweg_bind(w, "grad", s->buffer, 19));
    ADVANCE(talweg_step_after(s->opt, 1, &s->event, NULL));
    CALL(talweg_read(w, "param", s->results, SIZE));
}

/* The caller's ones are no row's index, so the indices are those of a tensor of zeros. */
static void step_rows(scene *s)
{
    talweg_tensor *zeros, *table;
    talweg_view indices;
    CALL(talweg_optimizer_create(&s->opt, s->device, s->spec));
    CALL(talweg_add_group(s->opt, "tables", "sparse=true"));
    CALL(talweg_add_tensor(&zeros, s->opt, "zeros", 2, shape, NULL));
    CALL(talweg_add_tensor(&table, s->opt, "table", 2, shape, "tables"));
    CALL(talweg_allocate(s->opt));
    CALL(talweg_get_view(&indices, zeros, "param"));
    for (size_t count = 1; count <= SIZE; count += 3) {
        CALL(talweg_set_rows(table, indices, (talweg_view){s->buffer}, count));
        ADVANCE(talweg_step(s->opt));
    }
    CALL(talweg_wait(s->opt));
    CALL(talweg_read(table, "param", s->results, SIZE));
}

static void select_rows(scene *s)
{
    static const int32_t rows[] = {1, TALWEG_NEW_ROW, 0};
    talweg_tensor *w, *other;
    CALL(talweg_optimizer_create(&s->opt, s->device, s->spec));
    CALL(talweg_add_tensor(&w, s->opt, "w", 2, shape, NULL));
    CALL(talweg_add_tensor(&other, s->opt, "other", 2, shape, NULL));
    CALL(talweg_allocate(s->opt));
    CALL(talweg_write(w, "average", values, SIZE));
    CALL(talweg_write(other, "average", values, SIZE));
    MOVE(talweg_select_rows(&w, 1, rows, COUNT(rows), (const float *const[]){values}));
    CALL(talweg_read(w, "average", s->results, 2 * COUNT(rows)));
    CALL(talweg_read(other, "average", s->results + 2 * COUNT(rows), SIZE));
}

static void thaw_and_free(scene *s)
{
    talweg_tensor *w;
    CALL(talweg_optimizer_create(&s->opt, s->device, s->spec));
    CALL(talweg_add_tensor(&w, s->opt, "w", 2, shape, NULL));
    CALL(talweg_freeze(w, true));
    CALL(talweg_allocate(s->opt));
    CALL(talweg_write(w, "param", values, SIZE));
    CALL(talweg_freeze(w, false));
    MOVE(talweg_read(w, "sum", s->results, SIZE));
    CALL(talweg_configure(s->opt, NULL, "ema=off"));
    MOVE(talweg_free_role(s->opt, NULL, "average"));
    CALL(talweg_read(w, "param", s->results + SIZE, SIZE));
}

/* The third has spare room, which the fourth goes into. */
static void join_late(scene *s)
{
    talweg_tensor *w;
    CALL(talweg_optimizer_create(&s->opt, s->device, s->spec));
    for (char name[] = "a"; *name <= 'd'; ++*name) {
        CALL(talweg_add_tensor(&w, s->opt, name, 2, shape, NULL));
        CALL(talweg_allocate(s->opt));
    }
    CALL(talweg_write(w, "grad", values, SIZE));
    ADVANCE(talweg_step(s->opt));
    CALL(talweg_read(w, "sum", s->results, SIZE));
}

static void remove_and_reset(scene *s)
{
    talweg_tensor *w, *other;
    CALL(talweg_optimizer_create(&s->opt, s->device, s->spec));
    CALL(talweg_add_group(s->opt, "other", NULL));
    CALL(talweg_add_tensor(&other, s->opt, "other", 2, shape, "other"));
    CALL(talweg_add_tensor(&w, s->opt, "w", 2, shape, NULL));
    CALL(talweg_allocate(s->opt));
    CALL(talweg_write(w, "momentum_buffer", values, SIZE));
    MOVE(talweg_remove_tensors(&other, 1));
    CALL(talweg_remove_group(s->opt, "other"));
    CALL(talweg_keep_role(s->opt, NULL, "average"));
    CALL(talweg_configure(s->opt, NULL, "momentum=default"));
    CALL(talweg_read(w, "momentum_buffer", s->results, SIZE));
    CALL(talweg_reset_tensor(w));
    CALL(talweg_read(w, "momentum_buffer", s->results + SIZE, SIZE));
}

/* The second joins the bank that the first has left for. */
static void reformat(scene *s)
{
    talweg_tensor *both[2];
    CALL(talweg_optimizer_create(&s->opt, s->device, s->spec));
    for (size_t i = 0; i < COUNT(both); i++)
        CALL(talweg_add_tensor(&both[i], s->opt, i ? "b" : "a", 2, shape, NULL));
    CALL(talweg_allocate(s->opt));
    for (size_t i = 0; i < COUNT(both); i++) {
        CALL(talweg_write(both[i], "param", values, SIZE));
        MOVE(talweg_reformat(both[i], "param_dtype=bf16"));
    }
    for (size_t i = 0; i < COUNT(both); i++)
        CALL(talweg_read(both[i], "master", s->results + i * SIZE, SIZE));
}

/* This file's calloc can be made to fail too. The block's address lies just before the slab. */
static void *allocate_slab(size_t bytes, void *user)
{
    (void)user;
    char *block = calloc(1, bytes + 2 * PAGE);
    char **slab = block ? (char **)(block + 2 * PAGE - (uintptr_t)block % PAGE) : NULL;
    if (slab)
        slab[-1] = block;
    return slab;
}

static void release_slab(void *slab, void *user)
{
    (void)user;
    free(((char **)slab)[-1]);
}

static void own_the_state(scene *s)
{
    talweg_tensor *w, *other;
    talweg_stored stored;
    talweg_progress progress;
    void *slab;
    CALL(talweg_optimizer_create(&s->opt, s->device, s->spec));
    CALL(talweg_set_allocator(s->opt, &(talweg_allocator){allocate_slab, release_slab}));
    CALL(talweg_add_tensor(&other, s->opt, "other", 2, shape, NULL));
    CALL(talweg_add_tensor(&w, s->opt, "w", 2, shape, NULL));
    CALL(talweg_allocate(s->opt));
    CALL(talweg_write(w, "momentum_buffer", values, SIZE));
    MOVE(talweg_remove_tensors(&other, 1));
    CALL(talweg_locate(&stored, &slab, w, "momentum_buffer"));
    memcpy(s->results, stored.codes, sizeof values);
    CALL(talweg_step_begin(s->opt));
    if (!succeeded(talweg_step_tensor(w), "talweg_step_tensor", true) ||
        !succeeded(talweg_step_end(s->opt), "talweg_step_end", true))
        return;
    CALL(talweg_get_progress(&progress, s->opt, 1));
    memcpy(s->results + SIZE, stored.codes, sizeof values);
    s->results[2 * SIZE] = (float)progress.steps;
}

static void save(scene *s)
{
    talweg_tensor *w;
    set_up(&w, s);
    if (!w)
        return;
    CALL(talweg_write(w, "param", values, SIZE));
    CALL(talweg_save_with(s->opt, s->path, &(talweg_entry){"own", values, sizeof values}, 1));
}

static void load(scene *s)
{
    talweg_tensor *w;
    set_up(&w, s);
    if (!w)
        return;
    CALL(talweg_checkpoint_open(&s->file, s->path));
    CALL(talweg_checkpoint_read_entry(s->file, "own", s->results, sizeof values));
    CALL(talweg_load_weights(s->opt, s->file, false));
    CALL(talweg_load_from(s->opt, s->file));
    CALL(talweg_read(w, "param", s->results + SIZE, SIZE));
}

/* The gradient is used in place, and the parameters are copied. */
static bool join_alone(double *totals, const double *partials, size_t count, void *user)
{
    (void)user;
    memcpy(totals, partials, TALWEG_PARTIAL_SUMS * sizeof *totals);
    return count == 1;
}

static void lend_memory(scene *s)
{
    talweg_tensor *w;
    talweg_loan *loan;
    CALL(talweg_optimizer_create(&s->opt, s->device, s->spec));
    CALL(talweg_add_tensor(&w, s->opt, "w", 2, shape, NULL));
    CALL(talweg_bind(w, "grad", NULL, 0));
    CALL(talweg_allocate(s->opt));
    CALL(talweg_join_sums(s->opt, join_alone, NULL));
    CALL(talweg_lend(&loan, s->opt, &(talweg_host_tensor){w, s->results, s->results + SIZE}, 1));
    succeeded(talweg_step(s->opt), "talweg_step", true);
    succeeded(talweg_reclaim(loan), "talweg_reclaim", true);
}

const scenario optimizer_scenarios[] = {
    {"devices", open_devices},
    {"compiling", compile},
    {"building", build, "adam param_dtype=bf16 state_dtype=q8"},
    {"training", train, "sgd lr=0.5"},
    {"monitoring", watch_norms, "sgd lr=0.5 monitor=true adaptive_clip=2"},
    {"displacing", displace, "sgd lr=0.5 ema=0.5"},
    {"binding", bind_buffers, "sgd lr=0.5"},
    {"sparse", step_rows, "sgd lr=0.5"},
    {"selecting", select_rows, "sgd lr=0.5 ema=0.5"},
    {"thawing", thaw_and_free, "adagrad initial_accumulator_value=2 ema=0.5"},
    {"joining", join_late, "adagrad initial_accumulator_value=2"},
    {"removing", remove_and_reset, "sgd momentum=0.5"},
    {"reformatting", reformat, "sgd"},
    {"owning", own_the_state, "sgd momentum=0.5"},
    {"saving", save, "sgd lr=0.5 ema=0.5"},
    {"loading", load, "sgd lr=0.5", save},
    {"lending", lend_memory, "sgd lr=0.5 clip_norm=1"},
    {0},
};
