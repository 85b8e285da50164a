#include "trainer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <talweg/shard.h>

#include "ranks.h"

#define LOWER_THE_RATE "lower lr, or set clip_norm or loss_scale=dynamic"

/* Creates the optimizer from `spec`, or with `group`, adds that to it. */
static talweg_status apply_spec(trainer *self, const char *group, const char *spec)
{
    return group ? talweg_add_group(self->opt, group, spec)
                 : talweg_optimizer_create(&self->opt, self->engine.device, spec);
}

static uint64_t run_steps(const trainer *self)
{
    return self->settings->epochs * self->steps_per_epoch;
}

/* A schedule that needs an end, and was given none, ends with the run. */
static bool apply_spec_for_run(trainer *self, const char *group, const char *spec)
{
    const talweg_status status = apply_spec(self, group, spec);
    if (status != TALWEG_INVALID || !strstr(talweg_last_error(), "needs total_steps"))
        return talweg_ok(status);
    const size_t size = strlen(spec) + sizeof " total_steps=18446744073709551615";
    char *completed = malloc(size);
    TRY(completed || FAIL("the host is out of memory"));
    snprintf(completed, size, "%s total_steps=%" PRIu64, spec, run_steps(self));
    self->ends_with_run[group != NULL] = true;
    const bool ok = talweg_ok(apply_spec(self, group, completed));
    free(completed);
    return ok;
}

static bool takes_only_matrices(const char *spec)
{
    const size_t length = strcspn(spec, " ");
    const talweg_rule *rule;
    for (size_t i = 0; (rule = talweg_rule_at(NULL, i)); i++)
        if (strlen(rule->name) == length && strncmp(rule->name, spec, length) == 0)
            return rule->driver == TALWEG_ORTHOGONAL;
    return false;
}

static bool add_bias_group(trainer *self)
{
    const char *spec = self->settings->bias_optimizer, *for_weights;
    TRY_TALWEG(talweg_get_spec(&for_weights, self->opt, NULL));
    if (!spec && takes_only_matrices(for_weights))
        spec = "adamw";
    if (!spec)
        return true;
    self->bias_group = "bias";
    TRY(apply_spec_for_run(self, self->bias_group, spec));
    double total_steps;
    TRY_TALWEG(talweg_get(&total_steps, self->opt, self->bias_group, "total_steps"));
    const bool inherits_end = self->ends_with_run[0] && total_steps == (double)run_steps(self);
    self->ends_with_run[1] |= inherits_end;
    return true;
}

/* talweg_step_begin would refuse these too, but only after the checkpoint and the log were begun.
 */
static bool check_can_step_in_backward(const trainer *self)
{
    static const struct {
        const char *name;
        double off;
    } options[] = {{"clip_norm", INFINITY},
                   {"skip_norm", INFINITY},
                   {"skip_nonfinite", false},
                   {"loss_scale", -1},
                   {"micro_batches", 1}};
    if (ranks_count() > 1)
        return FAIL("several ranks combine all gradients at once, so they cannot go with "
                    "--step-in-backward");
    for (size_t i = 0; i < COUNT(options); i++) {
        double value;
        TRY_TALWEG(talweg_get(&value, self->opt, NULL, options[i].name));
        if (value != options[i].off)
            return FAIL("%s needs all gradients at once, so it cannot go with --step-in-backward",
                        options[i].name);
    }
    return true;
}

/* The options come from the spec, and again from a checkpoint. */
static bool take_options(trainer *self)
{
    if (self->settings->step_in_backward)
        TRY(check_can_step_in_backward(self));
    double micro_batches;
    TRY_TALWEG(talweg_get(&micro_batches, self->opt, NULL, "micro_batches"));
    self->micro_batches = (size_t)micro_batches;
    return true;
}

static bool create_optimizer(trainer *self)
{
    return apply_spec_for_run(self, NULL, self->settings->optimizer) && add_bias_group(self) &&
           take_options(self) && talweg_ok(ranks_join(self->opt));
}

static bool create_model(trainer *self, size_t classes)
{
    const settings *given = self->settings;
    const span largest = span_part(samples_batch(&self->train, given->batch, 0), ranks_count(), 0);
    model_plan plan = {.layer_count = given->hidden_count + 1,
                       .widths = {self->train.pixels},
                       .rows = span_part(largest, self->micro_batches, 0).count,
                       .bias_group = self->bias_group,
                       .seed = given->seed,
                       .shares_gradients = given->step_in_backward};
    memcpy(plan.widths + 1, given->hidden, given->hidden_count * sizeof(size_t));
    plan.widths[plan.layer_count] = classes;
    return model_create(&self->model, &self->engine, self->opt, &plan);
}

static bool open_with(trainer *self, const mnist *data)
{
    TRY(engine_open(&self->engine, self->settings->device));
    TRY(samples_create(&self->train, &self->engine, &data->train));
    TRY(samples_create(&self->test, &self->engine, &data->test));
    self->steps_per_epoch = samples_batch_count(&self->train, self->settings->batch);
    return create_optimizer(self) && create_model(self, data->classes);
}

bool trainer_open(trainer *out, const settings *given)
{
    *out = (trainer){given};
    mnist data;
    const bool ok = mnist_load(&data, given->data) && open_with(out, &data);
    mnist_free(&data);
    return ok;
}

void trainer_close(trainer *self)
{
    talweg_optimizer_destroy(self->opt);
    model_destroy(&self->model);
    samples_destroy(&self->train);
    samples_destroy(&self->test);
    engine_close(&self->engine);
}

/* A bare rule's name takes the file's schedule, which still ends with the run if it did then. */
bool trainer_load(trainer *self, talweg_checkpoint *file, const uint8_t *ended_with_run)
{
    const char *const groups[GROUP_COUNT] = {"default", self->bias_group};
    double before[GROUP_COUNT], after;
    for (size_t i = 0; i < GROUP_COUNT && groups[i]; i++)
        TRY_TALWEG(talweg_get(&before[i], self->opt, groups[i], "total_steps"));
    TRY_TALWEG(talweg_load_from(self->opt, file));
    for (size_t i = 0; i < GROUP_COUNT && groups[i]; i++) {
        TRY_TALWEG(talweg_get(&after, self->opt, groups[i], "total_steps"));
        self->ends_with_run[i] |= ended_with_run[i] && before[i] == 0 && after > 0;
        if (self->ends_with_run[i])
            TRY_TALWEG(talweg_set(self->opt, groups[i], "total_steps", (double)run_steps(self)));
    }
    return take_options(self);
}

bool ends_epoch(const trainer *self, position at)
{
    return at.steps >= self->steps_per_epoch;
}

double mean_loss(const trainer *self, position at)
{
    return at.loss /
           (double)(ends_epoch(self, at) ? self->train.count : at.steps * self->settings->batch);
}

static span own_part_of_batch(const trainer *self, size_t index)
{
    return span_part(samples_batch(&self->train, self->settings->batch, index), ranks_count(),
                     ranks_mine());
}

/* The optimizer divides the sum by micro_batches, so this weight gives the mean over the batch
 * even where the micro-batches differ in size. */
static bool compute_gradient(trainer *self, span batch, bool counted)
{
    TRY_TALWEG(talweg_set_samples(self->opt, batch.count));
    if (batch.count == 0)
        return true;
    pass how = {.weight = (float)self->micro_batches / (float)batch.count, .counted = counted};
    TRY(model_fetch(&self->model));
    for (size_t i = 0; i < self->micro_batches && i < batch.count; i++) {
        how.accumulate = i > 0;
        TRY(model_learn(&self->model, &self->train, span_part(batch, self->micro_batches, i), how));
    }
    return model_deliver(&self->model);
}

bool trainer_warm_up(trainer *self)
{
    TRY(compute_gradient(self, own_part_of_batch(self, 0), false));
    return talweg_ok(talweg_wait(self->opt));
}

static bool step_in_backward(trainer *self, span batch)
{
    const pass how = {.weight = 1 / (float)batch.count, .counted = true, .steps = true};
    TRY(model_fetch(&self->model));
    TRY_TALWEG(talweg_step_begin(self->opt));
    TRY(model_learn(&self->model, &self->train, batch, how));
    return talweg_ok(talweg_step_end(self->opt));
}

bool trainer_step(trainer *self, size_t batch_index)
{
    const span batch = own_part_of_batch(self, batch_index);
    if (self->settings->step_in_backward)
        return step_in_backward(self, batch);
    TRY(compute_gradient(self, batch, true));
    if (self->settings->sam_radius > 0) {
        TRY_TALWEG(talweg_ascend(self->opt, self->settings->sam_radius));
        TRY(compute_gradient(self, batch, false));
    }
    return talweg_ok(talweg_step(self->opt));
}

static bool collect(trainer *self, score *total)
{
    score own = {0};
    TRY(model_collect(&self->model, &own));
    total->loss += ranks_sum(own.loss);
    total->correct += ranks_sum(own.correct);
    return isfinite(total->loss) ||
           FAIL("training diverged: the loss is not finite; " LOWER_THE_RATE);
}

bool trainer_wait(trainer *self, score *total)
{
    const talweg_status status = talweg_wait(self->opt);
    if (status == TALWEG_NONFINITE)
        return FAIL("training diverged: %s; " LOWER_THE_RATE, talweg_last_error());
    return talweg_ok(status) && collect(self, total);
}

/* Weights can blow up and stay finite. An early spike may pass, so until the last epoch only a far
 * larger loss ends the run. */
bool check_converging(const trainer *self, double train_loss, double test_loss, bool last)
{
    const size_t classes = self->model.layers[self->model.layer_count - 1].outputs;
    const double guessing = log((double)classes);
    return fmin(train_loss, test_loss) <= (last ? 2 : 100) * guessing ||
           FAIL("training diverged: the loss is %.3g, where guessing gives %.3g; lower lr",
                train_loss, guessing);
}

/* Whether the weights to keep are not the ones that the gradient is taken at. */
static bool keeps_other_weights(const talweg_optimizer *opt)
{
    const talweg_tensor *tensor;
    const char *role;
    for (size_t t = 0; (tensor = talweg_tensor_at(opt, t)); t++)
        for (size_t r = 0; (role = talweg_role_at(tensor, r)); r++)
            if (strcmp(role, "average") == 0 || strcmp(role, "iterate") == 0)
                return true;
    return false;
}

bool trainer_test(trainer *self, score *total)
{
    const bool swapped = keeps_other_weights(self->opt);
    if (swapped)
        TRY_TALWEG(talweg_swap_in_average(self->opt));
    TRY(model_fetch(&self->model));
    const size_t rows = self->model.rows;
    for (size_t i = ranks_mine(); i < samples_batch_count(&self->test, rows); i += ranks_count())
        TRY(model_judge(&self->model, &self->test, samples_batch(&self->test, rows, i)));
    if (swapped)
        TRY_TALWEG(talweg_swap_out_average(self->opt));
    return collect(self, total);
}
