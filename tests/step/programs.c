/* Seeded programs of steps, freezes, thaws, resizes, writes and swaps, on two optimizers at once.
 * One of them is replaced after every few actions by a new one that loads its checkpoint, and must
 * keep the other's bits. The averages must be those of a plain loop that advances at every step. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/runs.h"

enum {
    TENSORS = 3,
    VIEWED = 0,       /* the caller holds a view of this one's average */
    FIRST_FROZEN = 2, /* so it has no state at first */
    MOST_ROWS = 6,
    COLUMNS = 7,
    MOST = MOST_ROWS * COLUMNS,
    ACTIONS = 60,
    BUILT_IN_RULES = 27
};

static const char *const names[TENSORS] = {"a", "b", "c"};

static const struct storage {
    const char *options;
    size_t param_bytes;
} storages[] = {
    {"", 4},
    {"param_dtype=bf16 grad_dtype=bf16 state_dtype=bf16", 2},
    {"param_dtype=f16 grad_dtype=f16", 2},
    {"param_dtype=bf16 master=none state_dtype=q8", 2},
    {"state_dtype=q4", 4},
};

/* An average begins with its tensor's first step. NaN stands for the weights at the next step. */
typedef struct {
    double values[MOST];
    double steps;
} plain_average;

typedef struct {
    char spec[160], history[ACTIONS + 1];
    const struct storage *storage;
    talweg_optimizer *runs[2]; /* the second is the one that resumes */
    size_t rows[TENSORS];
    bool has_average; /* other than a schedule-free rule's, which follows from its other points */
    double ema;       /* 0 for a mean */
    plain_average averages[TENSORS];
    uint64_t seed;
} trial;

/* Declares `opt`. */
#define FOR_BOTH(run)                                                                              \
    for (talweg_optimizer **at = (run)->runs, *opt; at < (run)->runs + 2 && (opt = *at); at++)

static size_t draw(trial *run, size_t count)
{
    return (size_t)((random_float(&run->seed) + 1) / 2 * (float)count);
}

static talweg_tensor *tensor_of(talweg_optimizer *opt, size_t index)
{
    return tensor_named(opt, names[index]);
}

static size_t size_of(const trial *run, size_t index)
{
    return run->rows[index] * COLUMNS;
}

/* Multiples of 1/64 up to 2 before they are scaled, which every format holds exactly. */
static void draw_values(float *values, trial *run, float scale)
{
    for (size_t i = 0; i < MOST; i++)
        values[i] = scale * (float)(1 + draw(run, 128)) / (draw(run, 2) ? 64.0F : -64.0F);
}

static void write_both(trial *run, size_t index, const char *role, float scale)
{
    float values[MOST];
    draw_values(values, run, scale);
    FOR_BOTH (run)
        write_role(tensor_of(opt, index), role, values);
}

static void advance(plain_average *average, const trial *run, const float *before,
                    const float *after, size_t count)
{
    average->steps++;
    const double share =
        run->ema > 0 ? (1 - run->ema) / (1 - pow(run->ema, average->steps)) : 1 / average->steps;
    for (size_t i = 0; i < count; i++) {
        const double old = isnan(average->values[i]) ? before[i] : average->values[i];
        average->values[i] = old + share * (after[i] - old);
    }
}

/* One tensor may sit out, by saying so or by not being given. */
static void step_without(trial *run, size_t absent, bool by_tensor)
{
    float *before[TENSORS];
    for (size_t i = 0; i < TENSORS; i++) {
        before[i] = read_role(tensor_of(run->runs[0], i), "iterate");
        write_both(run, i, "grad", 1 / 16.0F);
    }
    FOR_BOTH (run) {
        if (absent < TENSORS && !by_tensor)
            OK(talweg_sit_out(tensor_of(opt, absent)));
        OK(by_tensor ? talweg_step_begin(opt) : talweg_step(opt));
        for (size_t i = 0; by_tensor && i < TENSORS; i++)
            if (i != absent)
                OK(talweg_step_tensor(tensor_of(opt, i)));
        OK(by_tensor ? talweg_step_end(opt) : TALWEG_OK);
    }
    for (size_t i = 0; i < TENSORS; i++) {
        talweg_tensor *tensor = tensor_of(run->runs[0], i);
        float *after = read_role(tensor, "iterate");
        if (run->averages[i].steps > 0 || (i != absent && !talweg_is_frozen(tensor)))
            advance(&run->averages[i], run, before[i], after, size_of(run, i));
        free(before[i]);
        free(after);
    }
}

static void step(trial *run)
{
    const size_t absent = draw(run, 3 * (size_t)TENSORS);
    step_without(run, absent, draw(run, 3) == 0);
}

static void freeze_or_thaw(trial *run)
{
    const size_t index = draw(run, TENSORS);
    FOR_BOTH (run)
        OK(talweg_freeze(tensor_of(opt, index), !talweg_is_frozen(tensor_of(opt, index))));
}

static void resize(trial *run)
{
    const size_t index = draw(run, TENSORS), count = 2 + draw(run, MOST_ROWS - 1);
    const plain_average old = run->averages[index];
    int32_t rows[MOST_ROWS];
    for (size_t row = 0; row < count; row++) {
        const int32_t from = (int32_t)draw(run, run->rows[index]);
        const int32_t choices[] = {from, from, TALWEG_FRESH_CLONE(from), TALWEG_NEW_ROW};
        rows[row] = choices[draw(run, COUNT(choices))];
        for (size_t i = 0; i < COLUMNS; i++)
            run->averages[index].values[row * COLUMNS + i] =
                rows[row] < 0 ? NAN : old.values[(size_t)from * COLUMNS + i];
    }
    float values[MOST];
    draw_values(values, run, 1);
    FOR_BOTH (run)
        OK(talweg_select_rows((talweg_tensor *[]){tensor_of(opt, index)}, 1, rows, count,
                              (const float *[]){values}));
    run->rows[index] = count;
}

static void write_by_call(trial *run)
{
    write_both(run, draw(run, TENSORS), "param", 1);
}

/* Gives an element the bits of 8 in fp32 and bf16, and of 2.5 in f16, behind the library's back. */
static void poke(const trial *run, talweg_tensor *tensor, size_t element)
{
    const uint16_t halves[] = {0, 0x4100};
    const size_t size = run->storage->param_bytes;
    talweg_view view;
    OK(talweg_get_view(&view, tensor, "param"));
    CL_OK(clEnqueueWriteBuffer(talweg_device_queue(test_device()), view.buffer, CL_TRUE,
                               (view.offset + element) * size, size, &halves[size == 2], 0, NULL,
                               NULL));
}

/* As a projection would, after a step of the tensor. */
static void write_in_place(trial *run)
{
    const size_t index = draw(run, TENSORS), element = draw(run, size_of(run, index));
    step_without(run, TENSORS, false);
    FOR_BOTH (run)
        if (!talweg_is_frozen(tensor_of(opt, index)))
            poke(run, tensor_of(opt, index), element);
}

static void check_average(const trial *run, size_t index, const char *role, double error)
{
    talweg_tensor *tensor = tensor_of(run->runs[0], index);
    float *actual = read_role(tensor, role), *weights = read_role(tensor, "iterate");
    for (size_t i = 0; i < size_of(run, index); i++) {
        const double value = run->averages[index].values[i];
        const double expected = isnan(value) ? weights[i] : value;
        if (!(fabs(actual[i] - expected) <= error * (1 + fabs(expected))))
            ck_abort_msg("%s after %s: %s[%zu] of %s is %.9g, not %.9g", run->spec, run->history,
                         role, i, names[index], actual[i], expected);
    }
    free(actual);
    free(weights);
}

/* The caller changes one element meanwhile, and the others must come back. */
static void swap(trial *run)
{
    const size_t index = draw(run, TENSORS), element = draw(run, size_of(run, index));
    FOR_BOTH (run) {
        talweg_tensor *tensor = tensor_of(opt, index);
        float *expected = read_role(tensor, "param");
        OK(talweg_swap_in_average(opt));
        if (run->has_average && opt == run->runs[0] && run->averages[index].steps > 0)
            check_average(run, index, "param", run->storage->param_bytes == 2 ? 0x1p-8 : 1e-5);
        float *shown = read_role(tensor, "param");
        const bool changes = fmaxf(shown[element], expected[element]) < 2;
        if (changes)
            poke(run, tensor, element);
        float *written = read_role(tensor, "param");
        OK(talweg_swap_out_average(opt));
        if (changes)
            expected[element] = written[element];
        ASSERT_ROLE(tensor, "param", expected, 0);
        if (changes && opt == run->runs[1] && run->averages[index].steps > 0)
            run->averages[index].values[element] = written[element];
        free(expected);
        free(shown);
        free(written);
    }
}

static void change_decay(trial *run)
{
    if (run->ema == 0)
        return;
    run->ema = (double)(5 + draw(run, 5)) / 10;
    FOR_BOTH (run)
        OK(talweg_set(opt, NULL, "ema", run->ema));
}

static talweg_optimizer *set_up(const trial *run)
{
    talweg_optimizer *opt = new_optimizer(run->spec);
    for (size_t i = 0; i < TENSORS; i++)
        OK(talweg_add_tensor(NULL, opt, names[i], 2, (size_t[]){run->rows[i], COLUMNS}, NULL));
    OK(talweg_freeze(tensor_of(opt, FIRST_FROZEN), true));
    OK(talweg_allocate(opt));
    return opt;
}

static void resume(trial *run)
{
    OK(talweg_save(run->runs[1], RUN));
    OK(talweg_optimizer_destroy(run->runs[1]));
    OK(talweg_load(run->runs[1] = set_up(run), RUN));
}

static void check(trial *run)
{
    talweg_view view;
    FOR_BOTH (run)
        if (run->has_average)
            OK(talweg_get_view(&view, tensor_of(opt, VIEWED), "average"));
    assert_same_run(run->runs[1], run->runs[0]);
    for (size_t i = 0; run->has_average && i < TENSORS; i++)
        check_average(run, i, "average", 1e-5);
}

static void run_program(const char *rule, size_t storage, uint64_t seed)
{
    static const struct {
        char letter;
        void (*act)(trial *);
    } actions[] = {
        {'.', step},           {'.', step},           {'.', step},         {'.', step},
        {'f', freeze_or_thaw}, {'f', freeze_or_thaw}, {'r', resize},       {'w', write_by_call},
        {'p', write_in_place}, {'a', swap},           {'o', change_decay},
    };
    trial run = {.storage = &storages[storage], .rows = {5, 4, 3}, .seed = seed};
    run.has_average = rule_named(rule)->driver != TALWEG_SCHEDULE_FREE;
    run.ema = run.has_average && seed % 2 ? 0.9 : 0;
    const char *average = run.ema > 0 ? "lookahead=0.5 ema=0.9" : "lookahead=0.5 mean=true";
    snprintf(run.spec, sizeof run.spec, "%s lr=0.03 %s %s", rule, run.storage->options,
             run.has_average ? average : "");
    run.runs[0] = set_up(&run);
    run.runs[1] = set_up(&run);
    for (size_t i = 0; i < TENSORS; i++) {
        write_both(&run, i, "param", 1);
        for (size_t k = 0; k < MOST; k++)
            run.averages[i].values[k] = NAN;
    }
    step_without(&run, TENSORS, false);
    for (size_t i = 0; i < ACTIONS; i++) {
        const size_t action = draw(&run, COUNT(actions));
        run.history[i] = actions[action].letter;
        actions[action].act(&run);
        if (draw(&run, 3) == 0)
            resume(&run);
        check(&run);
    }
    FOR_BOTH (&run)
        OK(talweg_optimizer_destroy(opt));
}

START_TEST(some_rules_resume_at_any_point_and_keep_true_averages)
{
    static const struct {
        const char *rule;
        size_t storage;
    } runs[] = {{"prodigy", 0}, {"schedule_free_adamw", 0}, {"adamw", 1}, {"asgd", 3}};
    for (uint64_t seed = 0; seed < 4; seed++)
        run_program(runs[_i].rule, runs[_i].storage, seed);
}
END_TEST

START_TEST(every_rule_does_in_every_format)
{
    ck_assert_ptr_null(talweg_rule_at(NULL, BUILT_IN_RULES));
    for (size_t storage = 0; storage < COUNT(storages); storage++)
        for (uint64_t seed = 0; seed < 2; seed++)
            run_program(talweg_rule_at(NULL, _i)->name, storage, 100 * _i + 10 * storage + seed);
}
END_TEST

void add_tests(Suite *suite)
{
    tcase_add_loop_test(add_folder_case(suite, "some", NULL),
                        some_rules_resume_at_any_point_and_keep_true_averages, 0, 4);
    tcase_add_loop_test(add_folder_case(suite, "all", "large"), every_rule_does_in_every_format, 0,
                        BUILT_IN_RULES);
}
