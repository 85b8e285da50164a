/* Seeded random combinations of the step's options, against the reference. */
#include <math.h>
#include <stdlib.h>

#include "step/reference.h"
#include "support/fixture.h"

enum {
    STEPS = 12
};

#define TOLERANCE 1e-5

/* Only structure compiles, so it comes from this short list, and every value is free. */
static const structure variants[][GROUPS] = {
    /* One bank whose tensors have different roles. */
    {{ADAM}, {ADAM, .amsgrad = true, .masks = true}, {ADAM, .looks_ahead = true, .averages = true}},
    /* Three banks, one with a user's rule and every role. */
    {{SGD}, {TETHER, .looks_ahead = true, .averages = true, .masks = true}, {ADAM}},
};

typedef struct {
    talweg_optimizer *opt;
    reference model;
    bool frozen[TENSORS];
    int number;
    uint64_t seed;
} trial;

static const char *const names[TENSORS] = {"a", "b", "c", "d", "e"};

static void start_tensor(trial *t, size_t index)
{
    reference_tensor *tensor = &t->model.tensors[index];
    float *start = random_floats(&t->seed, MAX_ELEMENTS);
    for (size_t i = 0; i < MAX_ELEMENTS; i++)
        tensor->elements[i] =
            (reference_element){.param = start[i],
                                .iterate = start[i],
                                .average = start[i],
                                .second = tensor->group->has.rule == TETHER ? start[i] : 0};
    tensor->product = 1;
    write_role(talweg_tensor_at(t->opt, index), "param", start);
    free(start);
}

static void set_up(trial *t, const structure *variant)
{
    char *spec = draw_globals(&t->model, &t->seed);
    t->opt = new_optimizer(spec);
    free(spec);
    for (size_t i = 0; i < GROUPS; i++) {
        spec = draw_group(&t->model.groups[i], variant[i], &t->seed);
        OK(talweg_add_group(t->opt, names[i], spec));
        free(spec);
    }
    for (size_t i = 0; i < TENSORS; i++) {
        reference_tensor *tensor = &t->model.tensors[i];
        tensor->group = &t->model.groups[i % GROUPS];
        tensor->rows = draw_integer(&t->seed, 0, MAX_ROWS);
        tensor->row_length = draw_integer(&t->seed, 1, MAX_ELEMENTS / MAX_ROWS);
        OK(talweg_add_tensor(NULL, t->opt, names[i], 2,
                             (size_t[]){tensor->rows, tensor->row_length}, names[i % GROUPS]));
    }
    OK(talweg_allocate(t->opt));
    for (size_t i = 0; i < TENSORS; i++)
        start_tensor(t, i);
}

static void draw_participation(trial *t, size_t index)
{
    reference_tensor *expected = &t->model.tensors[index];
    talweg_tensor *tensor = talweg_tensor_at(t->opt, index);
    if (draw_chance(&t->seed, t->frozen[index] ? 0.5 : 0.05))
        OK(talweg_freeze(tensor, t->frozen[index] = !t->frozen[index]));
    const bool sits_out = draw_chance(&t->seed, 0.1);
    if (sits_out)
        OK(talweg_sit_out(tensor));
    expected->rests = sits_out || t->frozen[index];
    if (!expected->group->has.masks)
        return;
    float mask[MAX_ROWS];
    for (size_t row = 0; row < MAX_ROWS; row++) {
        expected->masked[row] = draw_chance(&t->seed, 0.4);
        mask[row] = expected->masked[row] ? 0 : 1;
    }
    write_role(tensor, "row_mask", mask);
}

static void draw_gradient(trial *t, size_t index, double size)
{
    float *grad = random_floats(&t->seed, MAX_ELEMENTS);
    if (draw_chance(&t->seed, 0.1))
        grad[draw_integer(&t->seed, 0, MAX_ELEMENTS - 1)] = NAN;
    for (size_t i = 0; i < MAX_ELEMENTS; i++) {
        grad[i] *= (float)(size * t->model.stats.loss_scale * t->model.micro_batches);
        t->model.tensors[index].elements[i].grad = grad[i];
    }
    write_role(talweg_tensor_at(t->opt, index), "grad", grad);
    free(grad);
}

static bool agrees(double actual, double expected)
{
    return isnan(expected) ? isnan(actual)
                           : fabs(actual - expected) <= TOLERANCE * fmax(fabs(expected), 1);
}

static double expected_value(const reference_tensor *tensor, const char *role, size_t element)
{
    const reference_element *e = &tensor->elements[element];
    const struct {
        const char *role;
        double value;
    } roles[] = {
        {"param", e->param},          {"grad", e->grad},
        {"iterate", e->iterate},      {"average", e->average},
        {"exp_avg", e->first},        {"drift", e->first},
        {"exp_avg_sq", e->second},    {"anchor", e->second},
        {"product", tensor->product}, {"max_exp_avg_sq", e->largest},
    };
    for (size_t i = 0; i < COUNT(roles); i++)
        if (strcmp(role, roles[i].role) == 0)
            return roles[i].value;
    return tensor->masked[element] ? 0 : 1;
}

static void compare_tensor(const trial *t, size_t index)
{
    const reference_tensor *expected = &t->model.tensors[index];
    talweg_tensor *tensor = talweg_tensor_at(t->opt, index);
    ck_assert_uint_eq(steps_of(tensor), expected->steps);
    const char *role;
    for (size_t k = 0; (role = talweg_role_at(tensor, k)); k++) {
        const size_t count = role_size(tensor, role);
        float *actual = read_role(tensor, role);
        for (size_t i = 0; i < count; i++)
            if (!agrees(actual[i], expected_value(expected, role, i)))
                ck_abort_msg("trial %d: %s[%zu] of %s is %.9g, not %.9g", t->number, role, i,
                             names[index], actual[i], expected_value(expected, role, i));
        free(actual);
    }
}

static void compare_stats(const trial *t, size_t group)
{
    const talweg_stats *expected = &t->model.stats;
    const int step = expected->step ? (int)expected->step : 1;
    talweg_stats stats;
    OK(talweg_stats_read(&stats, t->opt, names[group]));
    ck_assert_msg(stats.step == expected->step && stats.skipped == expected->skipped &&
                      stats.held_back == expected->held_back &&
                      agrees(stats.grad_norm, expected->grad_norm) &&
                      agrees(stats.loss_scale, expected->loss_scale) &&
                      agrees(stats.lr, reference_rate(&t->model.groups[group], step)),
                  "trial %d: the statistics differ at step %d", t->number, step);
}

static void run_trial(int number, int steps)
{
    trial *t = calloc(1, sizeof *t);
    ck_assert_ptr_nonnull(t);
    t->number = number;
    t->seed = (uint64_t)number * 0x9E3779B97F4A7C15U;
    set_up(t, variants[number % COUNT(variants)]);
    for (int step = 0; step < steps; step++) {
        const double size = draw_chance(&t->seed, 0.15) ? 3 : 1;
        for (size_t i = 0; i < TENSORS; i++) {
            draw_participation(t, i);
            draw_gradient(t, i, size);
        }
        OK(talweg_step(t->opt));
        reference_step(&t->model);
        compare_stats(t, step % GROUPS);
    }
    for (size_t i = 0; i < TENSORS; i++)
        compare_tensor(t, i);
    talweg_optimizer_destroy(t->opt);
    free(t);
}

static void run_trials(int first, int count, int steps)
{
    OK(talweg_register_rule(test_device(), &tether_rule));
    for (int number = first; number < first + count; number++)
        run_trial(number, steps);
}

START_TEST(each_structure_agrees_with_the_reference)
{
    run_trials(0, COUNT(variants), 3);
}
END_TEST

START_TEST(random_combinations_agree_with_the_reference)
{
    run_trials(0, 120, STEPS);
}
END_TEST

START_TEST(many_more_combinations_agree_with_the_reference)
{
    run_trials(120, 3000, STEPS);
}
END_TEST

void add_tests(Suite *suite)
{
    tcase_add_test(add_case(suite, "small", "small"), each_structure_agrees_with_the_reference);
    tcase_add_test(add_case(suite, "quick", ""), random_combinations_agree_with_the_reference);
    tcase_add_test(add_case(suite, "many", "large"),
                   many_more_combinations_agree_with_the_reference);
}
