/* The device's loss and gradients against a forward pass in double and its finite differences. */
#include <math.h>

#include "fixture.h"
#include "train/trainer.h"

enum {
    FIRST = 7, /* the hidden layers' widths */
    SECOND = 5,
    BATCH = 32,
    WEIGHTS = (PIXELS + 1) * FIRST + (FIRST + 1) * SECOND + (SECOND + 1) * CLASSES
};

static const size_t widths[] = {PIXELS, FIRST, SECOND, CLASSES};
static const span first_batch = {0, BATCH}, test_set = {TRAIN_COUNT, TEST_COUNT};

static settings given;
static trainer run;

static void open_run(const char *spec)
{
    given = (settings){.optimizer = spec,
                       .epochs = 4,
                       .batch = BATCH,
                       .hidden_count = 2,
                       .hidden = {FIRST, SECOND}};
    ck_assert(trainer_open(&run, &given));
}

/* Every tensor's `role`, end to end. */
static void read_all(double *out, const char *role)
{
    talweg_tensor *tensor;
    for (size_t t = 0; (tensor = talweg_tensor_at(run.opt, t)); t++) {
        float values[WEIGHTS];
        size_t count;
        OK(talweg_role_size(&count, tensor, role));
        OK(talweg_read(tensor, role, values, count));
        for (size_t i = 0; i < count; i++)
            *out++ = values[i];
    }
}

static void reference_logits(double *x, const double *w, size_t sample)
{
    for (size_t i = 0; i < PIXELS; i++)
        x[i] = pixel_of(sample, i) / 255.0;
    for (size_t l = 1; l < COUNT(widths); l++) {
        const size_t inputs = widths[l - 1], outputs = widths[l];
        double y[PIXELS] = {0};
        for (size_t o = 0; o < outputs; o++) {
            y[o] = w[outputs * inputs + o];
            for (size_t i = 0; i < inputs; i++)
                y[o] += w[o * inputs + i] * x[i];
            y[o] = l + 1 < COUNT(widths) ? fmax(y[o], 0) : y[o];
        }
        memcpy(x, y, sizeof y);
        w += (inputs + 1) * outputs;
    }
}

static score reference_score(const double *w, span batch)
{
    score total = {0};
    for (size_t sample = batch.first; sample < batch.first + batch.count; sample++) {
        double x[PIXELS];
        reference_logits(x, w, sample);
        total.loss += log(exp(x[0]) + exp(x[1]) + exp(x[2])) - x[label_of(sample)];
        total.correct += x[label_of(sample)] == fmax(x[0], fmax(x[1], x[2]));
    }
    return total;
}

static void reference_gradient(double *out, double *w, span batch)
{
    const double h = 1e-7;
    for (size_t i = 0; i < WEIGHTS; i++) {
        const double middle = w[i];
        w[i] = middle + h;
        const double above = reference_score(w, batch).loss;
        w[i] = middle - h;
        const double below = reference_score(w, batch).loss;
        w[i] = middle;
        out[i] = (above - below) / (2 * h * (double)batch.count);
    }
}

static const struct {
    const char *spec;
    double factor, rounding;
} gradients[] = {
    {"sgd", 1, 1e-5},
    {"sgd micro_batches=5 loss_scale=1024", 5 * 1024, 1e-5},
    {"sgd micro_batches=40 loss_scale=2", 40 * 2, 1e-5},
    {"sgd param_dtype=bf16 grad_dtype=f16 micro_batches=5", 5, 0x1p-11},
    {"sgd param_dtype=f16 grad_dtype=bf16", 1, 0x1p-8},
};

/* What the caller's kernels see of a 16-bit parameter: no master's extra bits. */
static void read_as_fetched(double *out)
{
    for (size_t i = 0; i < 2 * run.model.layer_count; i++) {
        const layer *at = &run.model.layers[i / 2];
        const parameter *part = i % 2 ? &at->bias : &at->weight;
        float values[WEIGHTS];
        ck_assert_int_eq(clEnqueueReadBuffer(talweg_device_queue(run.engine.device),
                                             part->value.buffer, CL_TRUE,
                                             part->value.offset * sizeof(float),
                                             part->count * sizeof(float), values, 0, NULL, NULL),
                         CL_SUCCESS);
        for (size_t j = 0; j < part->count; j++)
            *out++ = values[j];
    }
}

START_TEST(the_gradient_is_that_of_the_mean_loss)
{
    open_run(gradients[_i].spec);
    ck_assert(trainer_warm_up(&run));
    double w[WEIGHTS] = {0}, fetched[WEIGHTS] = {0}, got[WEIGHTS] = {0}, want[WEIGHTS];
    read_all(w, "param");
    read_as_fetched(fetched);
    read_all(got, "grad");
    reference_gradient(want, fetched, first_batch);
    for (size_t i = 0; i < WEIGHTS; i++) {
        ck_assert_double_eq_tol(fetched[i], w[i], 0x1p-8 * fabs(w[i]) + 1e-7);
        ck_assert_double_eq_tol(got[i] / gradients[_i].factor, want[i],
                                gradients[_i].rounding * fabs(want[i]) + 1e-7);
    }
    trainer_close(&run);
}
END_TEST

START_TEST(sam_steps_by_the_gradient_at_the_ascended_point)
{
    open_run("sgd lr=0.5");
    given.sam_radius = 0.25;
    double w[WEIGHTS] = {0}, after[WEIGHTS] = {0}, g[WEIGHTS], ascended[WEIGHTS], norm = 0;
    read_all(w, "param");
    score total = {0};
    ck_assert(trainer_step(&run, 0) && trainer_wait(&run, &total));
    read_all(after, "param");

    ck_assert_double_eq_tol(total.loss, reference_score(w, first_batch).loss, 1e-4);
    reference_gradient(g, w, first_batch);
    for (size_t i = 0; i < WEIGHTS; i++)
        norm = hypot(norm, g[i]);
    for (size_t i = 0; i < WEIGHTS; i++)
        ascended[i] = w[i] + 0.25 * g[i] / norm;
    reference_gradient(g, ascended, first_batch);
    for (size_t i = 0; i < WEIGHTS; i++)
        ck_assert_double_eq_tol(after[i], w[i] - 0.5 * g[i], 1e-6);
    trainer_close(&run);
}
END_TEST

static const struct {
    const char *spec, *role;
} kept[] = {
    {"sgd lr=0.5", "param"},
    {"nag lr=0.5", "iterate"},
    {"nag lr=0.5 ema=0.9", "average"},
};

START_TEST(testing_scores_the_weights_to_keep_and_changes_none)
{
    open_run(kept[_i].spec);
    score training = {0}, got = {0};
    for (size_t i = 0; i < run.steps_per_epoch; i++)
        ck_assert(trainer_step(&run, i));
    ck_assert(trainer_wait(&run, &training));
    double w[WEIGHTS] = {0}, before[WEIGHTS] = {0}, after[WEIGHTS] = {0};
    read_all(w, kept[_i].role);
    read_all(before, "param");
    ck_assert(trainer_test(&run, &got));
    read_all(after, "param");

    const score want = reference_score(w, test_set);
    ck_assert_double_eq_tol(got.loss, want.loss, 1e-4);
    ck_assert_double_eq(got.correct, want.correct);
    ck_assert_mem_eq(before, after, sizeof after);
    trainer_close(&run);
}
END_TEST

static void shuffled(cl_uint *out, uint64_t seed, uint64_t epoch)
{
    ck_assert(samples_shuffle(&run.train, seed, epoch));
    ck_assert_int_eq(clEnqueueReadBuffer(talweg_device_queue(run.engine.device), run.train.order,
                                         CL_TRUE, 0, TRAIN_COUNT * sizeof *out, out, 0, NULL, NULL),
                     CL_SUCCESS);
}

START_TEST(a_shuffle_is_a_permutation_fixed_by_seed_and_epoch)
{
    open_run("sgd");
    cl_uint order[TRAIN_COUNT], other[TRAIN_COUNT];
    shuffled(order, 1, 2);
    bool seen[TRAIN_COUNT] = {false};
    for (size_t i = 0; i < TRAIN_COUNT; i++) {
        ck_assert(order[i] < TRAIN_COUNT && !seen[order[i]]);
        seen[order[i]] = true;
    }
    const uint64_t others[][2] = {{1, 3}, {2, 2}, {2, 1}};
    for (size_t i = 0; i < COUNT(others); i++) {
        shuffled(other, others[i][0], others[i][1]);
        ck_assert_mem_ne(order, other, sizeof order);
    }
    shuffled(other, 1, 2);
    ck_assert_mem_eq(order, other, sizeof order);
    trainer_close(&run);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_data_case(suite, "model", "");
    tcase_add_loop_test(tests, the_gradient_is_that_of_the_mean_loss, 0, COUNT(gradients));
    tcase_add_test(tests, sam_steps_by_the_gradient_at_the_ascended_point);
    tcase_add_loop_test(tests, testing_scores_the_weights_to_keep_and_changes_none, 0, COUNT(kept));
    tcase_add_test(tests, a_shuffle_is_a_permutation_fixed_by_seed_and_epoch);
}
