/* Seeded runs in which steps take turns with whatever else a caller does, against the plain
 * reference. After each action the reference checks every role and takes its values over, so that
 * a format's rounding has one action to show in, and the tolerances stay tight. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/runs.h"
#include "reference/reference.h"

enum {
    ROWS = 5,
    COLUMNS = 7,
    SIZE = ROWS * COLUMNS,
    ACTIONS = 80,
    BUILT_IN_RULES = 27
};

#define WEIGHTS "weights.safetensors"

/* The errors are relative: the spacing of the format. */
static const struct storage {
    const char *options;
    int param_bits; /* of the exponent, if a parameter has 16 bits */
    double visible_error, param_error, state_error;
} storages[] = {
    {""},
    {"param_dtype=bf16 grad_dtype=bf16 state_dtype=bf16", 8, 0x1p-7, 0, 0x1p-7},
    {"param_dtype=f16 grad_dtype=f16", 5, 0x1p-10},
    {"param_dtype=bf16 master=none state_dtype=q8", 8, 0x1p-7, 0x1p-7, 0x1p-3},
};

typedef struct {
    single model;
    const struct storage *storage;
    bool has_copies; /* it was given look-ahead and an average */
    plain_tensor plain, saved;
    float exported[SIZE];
    bool has_saved;
    uint64_t seed;
    char history[ACTIONS + 1]; /* a letter for each action */
} trial;

static bool is_schedule_free(const trial *run)
{
    return run->plain.rule->driver == TALWEG_SCHEDULE_FREE;
}

static bool has_role(const trial *run, const char *role)
{
    size_t size;
    return talweg_role_size(&size, run->model.w, role) == TALWEG_OK;
}

static const char *precise_param(const trial *run)
{
    return has_role(run, "master") ? "master" : "param";
}

static int draw(trial *run, int count)
{
    return (int)((random_float(&run->seed) + 1) / 2 * (float)count);
}

/* A multiple of 1/64 up to 2, which every format holds exactly. It is never 0. */
static float draw_value(trial *run)
{
    return (float)(1 + draw(run, 128)) / (draw(run, 2) ? 64.0F : -64.0F);
}

static void check_role(trial *run, const char *role, double *expected, double error, bool adopts)
{
    float *actual = read_role(run->model.w, role);
    const size_t count = role_size(run->model.w, role);
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(expected[i]));
    for (size_t i = 0; i < count; i++) {
        const double floor = error > 0.1 ? 0x1p-15 : 4e-6; /* q8's reach, or fp32's rounding */
        if (!(fabs(actual[i] - expected[i]) <= error * fabs(expected[i]) + floor * largest))
            ck_abort_msg("%s %s after %s: %s[%zu] is %.9g, not %.9g", run->plain.rule->name,
                         run->storage->options, run->history, role, i, actual[i], expected[i]);
        if (adopts)
            expected[i] = actual[i];
    }
    free(actual);
}

static double error_of(const trial *run, const char *role)
{
    const talweg_slot *slot = run->plain.rule->slots;
    while (slot->name && strcmp(slot->name, role) != 0)
        slot++;
    const bool is_narrow = slot->kind <= TALWEG_NONNEGATIVE || slot->kind >= TALWEG_WIDE_SIGNED;
    return slot->name && is_narrow ? run->storage->state_error : 0;
}

static void check_all(trial *run)
{
    plain_tensor *plain = &run->plain;
    check_role(run, "param", plain->param, run->storage->visible_error, false);
    check_role(run, precise_param(run), plain->param, run->storage->param_error, true);
    if (!run->has_copies && plain->lookahead == 0)
        memcpy(plain->iterate, plain->param, SIZE * sizeof(double));
    /* The published equations have y follow from x, but here y was rounded. */
    for (size_t i = 0; is_schedule_free(run) && run->storage->param_error > 0 && i < SIZE; i++)
        plain->average[i] = (plain->param[i] - 0.1 * plain->slots[0][i]) / 0.9;
    const char *role;
    for (size_t i = 0; (role = talweg_role_at(run->model.w, i)); i++)
        if (plain_role(plain, role) != plain->param && plain_role(plain, role) != plain->grad)
            check_role(run, role, plain_role(plain, role), error_of(run, role), true);
    ck_assert_uint_eq(steps_of(run->model.w), (uint64_t)plain->steps);
}

static void step(trial *run)
{
    float grad[SIZE];
    for (size_t i = 0; i < SIZE; i++) {
        grad[i] = draw_value(run) / 16;
        /* Lion takes the sign of 0.9 m + 0.1 g, which only rounding decides where g is -9 m. */
        if (strcmp(run->plain.rule->name, "lion") == 0 && grad[i] == -9 * run->plain.slots[0][i])
            grad[i] /= 2;
        run->plain.grad[i] = grad[i];
    }
    step_with(run->model, grad);
    plain_step(&run->plain);
}

static uint16_t bits_of(float value, int exponent_bits)
{
    int exponent;
    const float mantissa = frexpf(fabsf(value), &exponent);
    const int fraction_bits = 15 - exponent_bits, bias = (1 << (exponent_bits - 1)) - 1;
    return (uint16_t)((value < 0) << 15 | (exponent - 1 + bias) << fraction_bits |
                      (int)ldexpf(2 * mantissa - 1, fraction_bits));
}

/* As a kernel of the caller's would, behind the library's back. */
static void poke(trial *run, size_t index, float value)
{
    talweg_view view;
    OK(talweg_get_view(&view, run->model.w, "param"));
    const uint16_t narrow = bits_of(value, run->storage->param_bits ? run->storage->param_bits : 8);
    const size_t size = run->storage->param_bits ? sizeof narrow : sizeof value;
    CL_OK(clEnqueueWriteBuffer(
        talweg_device_queue(test_device()), view.buffer, CL_TRUE, (view.offset + index) * size,
        size, run->storage->param_bits ? (const void *)&narrow : &value, 0, NULL, NULL));
}

/* The parameters have moved from `before`, and the points that are offsets from them come along. */
static void follow(trial *run, const double *before)
{
    plain_tensor *plain = &run->plain;
    check_role(run, "param", plain->param, run->storage->visible_error, false);
    check_role(run, precise_param(run), plain->param, run->storage->visible_error, true);
    double *const points[] = {plain->iterate, plain_role(plain, "z"), plain_role(plain, "p0"),
                              is_schedule_free(run) ? plain->average : NULL};
    for (size_t point = 0; point < COUNT(points); point++)
        for (size_t i = 0; points[point] && i < SIZE; i++)
            points[point][i] += plain->param[i] - before[i];
    if (plain->averaged_steps == 0)
        plain_restart(plain);
}

static void write_in_place(trial *run)
{
    double before[SIZE];
    memcpy(before, run->plain.param, sizeof before);
    for (size_t i = 0; i < SIZE; i++)
        if (draw(run, 3) == 0) {
            run->plain.param[i] = draw_value(run);
            poke(run, i, (float)run->plain.param[i]);
        }
    follow(run, before);
}

static void write_by_call(trial *run)
{
    plain_tensor *plain = &run->plain;
    float values[SIZE];
    for (size_t i = 0; i < SIZE; i++)
        plain->iterate[i] = plain->param[i] = values[i] = draw_value(run);
    write_role(run->model.w, "param", values);
    if (plain_role(plain, "p0"))
        memcpy(plain_role(plain, "p0"), plain->param, SIZE * sizeof(double));
    if (is_schedule_free(run) || plain->averaged_steps == 0)
        plain_restart(plain);
}

static double *evaluated(trial *run)
{
    return has_role(run, "average") ? run->plain.average : run->plain.iterate;
}

static void swap(trial *run)
{
    if (!has_role(run, "average") && run->plain.lookahead == 0)
        return;
    OK(talweg_swap_in_average(run->model.opt));
    check_role(run, "param", evaluated(run), run->storage->visible_error, false);
    const bool rewrites = draw(run, 2);
    float *shown = read_role(run->model.w, "param");
    const size_t index = (size_t)draw(run, SIZE);
    const double trained = run->plain.param[index];
    const float written = fmax(shown[index], trained) < 1.25    ? 1.5F
                          : fmin(shown[index], trained) > -1.25 ? -1.5F
                                                                : 0.25F;
    if (rewrites)
        poke(run, index, written);
    OK(talweg_swap_out_average(run->model.opt));
    plain_tensor *plain = &run->plain;
    double *const points[] = {
        plain->param,           plain->iterate,          plain->average,
        plain_role(plain, "z"), plain_role(plain, "p0"), plain_role(plain, "ax")};
    for (size_t point = 0; rewrites && point < COUNT(points); point++)
        if (points[point])
            points[point][index] = written;
    free(shown);
}

static void save(trial *run)
{
    OK(talweg_save(run->model.opt, RUN));
    OK(talweg_export(run->model.opt, WEIGHTS));
    plain_copy(&run->saved, &run->plain);
    for (size_t i = 0; i < SIZE; i++)
        run->exported[i] = (float)evaluated(run)[i];
    run->has_saved = true;
}

static void load(trial *run)
{
    if (!run->has_saved)
        return;
    OK(talweg_load(run->model.opt, RUN));
    plain_copy(&run->plain, &run->saved);
}

static void load_weights(trial *run)
{
    if (!run->has_saved)
        return;
    talweg_checkpoint *file = open_checkpoint(WEIGHTS);
    OK(talweg_load_weights(run->model.opt, file, false));
    talweg_checkpoint_close(file);
    for (size_t i = 0; i < SIZE; i++)
        run->plain.param[i] = run->exported[i];
    check_role(run, precise_param(run), run->plain.param, run->storage->visible_error, true);
    plain_restart(&run->plain);
}

static void set(trial *run, const char *key, double *field, double value)
{
    OK(talweg_set(run->model.opt, NULL, key, *field = value));
}

static void change_options(trial *run)
{
    plain_tensor *plain = &run->plain;
    set(run, "lr", &plain->lr, (1 + draw(run, 4)) / 64.0);
    set(run, "weight_decay", &plain->weight_decay, draw(run, 2) / 8.0);
    if (!run->has_copies)
        return;
    set(run, "lookahead", &plain->lookahead, (1 + draw(run, 4)) / 4.0);
    set(run, "ema", &plain->ema, (5 + draw(run, 5)) / 10.0);
}

static void start(trial *run)
{
    char spec[160];
    snprintf(spec, sizeof spec, "%s %s %s", run->plain.rule->name, run->storage->options,
             run->has_copies ? "lookahead=0.5 ema=0.9" : "");
    if (run->has_copies) {
        run->plain.lookahead = 0.5;
        run->plain.ema = 0.9;
    }
    run->model.opt = new_optimizer(spec);
    OK(talweg_add_tensor(&run->model.w, run->model.opt, "w", 2, (size_t[]){ROWS, COLUMNS}, NULL));
    OK(talweg_allocate(run->model.opt));
    write_by_call(run);
    step(run);
    check_all(run);
}

static void interleave(const char *rule, size_t storage, bool with_copies, uint64_t seed)
{
    static const struct {
        char letter;
        void (*act)(trial *);
    } actions[] = {
        {'.', step}, {'.', step},           {'.', step},           {'.', step},
        {'.', step}, {'o', change_options}, {'p', write_in_place}, {'w', write_by_call},
        {'a', swap}, {'s', save},           {'l', load},           {'L', load_weights},
    };
    trial run = {.storage = &storages[storage], .seed = seed};
    ck_assert(plain_create(&run.plain, rule_named(rule), ROWS, COLUMNS));
    ck_assert(plain_create(&run.saved, rule_named(rule), ROWS, COLUMNS));
    run.has_copies = with_copies && !is_schedule_free(&run);
    start(&run);
    for (size_t i = 0; i < ACTIONS; i++) {
        const int action = draw(&run, COUNT(actions));
        run.history[i] = actions[action].letter;
        actions[action].act(&run);
        check_all(&run);
    }
    OK(talweg_optimizer_destroy(run.model.opt));
    plain_destroy(&run.plain);
    plain_destroy(&run.saved);
}

START_TEST(the_rules_that_keep_copies_follow_the_reference)
{
    static const struct {
        const char *rule;
        size_t storage;
        bool with_copies;
    } runs[] = {{"nag", 0}, {"schedule_free_adamw", 0}, {"adamw", 1, true}, {"asgd", 3, true}};
    for (uint64_t seed = 0; seed < 3; seed++)
        interleave(runs[_i].rule, runs[_i].storage, runs[_i].with_copies, seed);
}
END_TEST

START_TEST(every_rule_follows_the_reference_in_every_format)
{
    ck_assert_ptr_null(talweg_rule_at(NULL, BUILT_IN_RULES));
    for (size_t storage = 0; storage < COUNT(storages); storage++)
        for (uint64_t seed = 0; seed < 2; seed++)
            interleave(talweg_rule_at(NULL, _i)->name, storage, true, 100 * _i + seed);
}
END_TEST

void add_tests(Suite *suite)
{
    tcase_add_loop_test(add_folder_case(suite, "some", NULL),
                        the_rules_that_keep_copies_follow_the_reference, 0, 4);
    tcase_add_loop_test(add_folder_case(suite, "all", "large"),
                        every_rule_follows_the_reference_in_every_format, 0, BUILT_IN_RULES);
}
