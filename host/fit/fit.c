/* talweg_fit: its options, the checks of its arguments, and its program. */
#include <stdlib.h>

#include "base/spec.h"
#include "device/buffer.h"
#include "fit/chunks.h"
#include "fit/launches.h"

_Static_assert((int)FIT_TOO_FEW_POINTS == (int)TALWEG_FIT_TOO_FEW_POINTS &&
                   (int)FIT_BAD_START == (int)TALWEG_FIT_BAD_START,
               "kernels/fit/job.h lists the outcomes of talweg/fit.h");

enum {
    GPU_GROUP_SIZE = 64 /* small, since a group lasts as long as its slowest fit */
};

enum {
    DTYPE,
    LIKELIHOOD,
    ABSOLUTE_WEIGHTS,
    FTOL,
    MAX_ITERATIONS
};

static const talweg_option options_of_fit[] = {
    [DTYPE] = {"dtype", TALWEG_CHOICE, .words = "fp32 fp64"},
    [LIKELIHOOD] = {"likelihood", TALWEG_CHOICE, .words = "gaussian poisson"},
    [ABSOLUTE_WEIGHTS] = {"absolute_weights", TALWEG_BOOLEAN},
    [FTOL] = {"ftol", TALWEG_NUMBER, -1, "[0, 1)", .words = "auto"},
    [MAX_ITERATIONS] = {"max_iterations", TALWEG_INTEGER, 1000, "[0, 1e6]"},
    {0},
};

static talweg_status check_input(const tw_fit_plan *plan, const tw_fit_input *input, bool is_needed)
{
    const talweg_fit_array array = input->array;
    if (array.host && array.device.buffer)
        return TW_FAIL(TALWEG_INVALID, "%s is both on the host and on the device; give one",
                       input->name);
    if (is_needed && !tw_is_given(array))
        return TW_FAIL(TALWEG_INVALID, "%s is missing", input->name);
    if ((uintptr_t)array.host % plan->real_bytes)
        return TW_FAIL(TALWEG_INVALID, "%s is not aligned to its elements", input->name);
    if (!array.device.buffer)
        return TALWEG_OK;
    const size_t count = (array.shared ? 1 : plan->fits) * input->length;
    return tw_about(
        tw_check_foreign(NULL, plan->device, array.device, count, plan->real_bytes, false), "%s",
        input->name);
}

static talweg_status plan_inputs(tw_fit_plan *plan, const talweg_fit_data *data)
{
    if (data->points < 1 || data->points > TALWEG_MAX_FIT_POINTS)
        return TW_FAIL(TALWEG_INVALID, "a fit has from 1 to %d points, not %zu",
                       TALWEG_MAX_FIT_POINTS, data->points);
    const size_t parameters = plan->model.parameters,
                 x_length = data->points * plan->model.variables;
    if (data->fits > SIZE_MAX / sizeof(double) / (x_length + parameters * parameters))
        return TW_FAIL(TALWEG_INVALID, "no memory can hold %zu fits", data->fits);
    plan->fits = data->fits;
    plan->job.points = (uint32_t)data->points;
    plan->inputs[FIT_X] = (tw_fit_input){"x", data->x, x_length};
    plan->inputs[FIT_Y] = (tw_fit_input){"y", data->y, data->points};
    plan->inputs[FIT_START] = (tw_fit_input){"start", data->start, parameters};
    plan->inputs[FIT_WEIGHTS] = (tw_fit_input){"weights", data->weights, data->points};
    plan->inputs[FIT_LOWER] = (tw_fit_input){"lower", data->lower, parameters};
    plan->inputs[FIT_UPPER] = (tw_fit_input){"upper", data->upper, parameters};
    for (int i = 0; i < FIT_INPUTS; i++) {
        const tw_fit_input *input = &plan->inputs[i];
        TW_TRY(check_input(plan, input, i <= FIT_START && data->fits > 0));
        plan->job.strides[i] = input->array.shared ? 0 : (uint32_t)input->length;
    }
    return TALWEG_OK;
}

static talweg_status plan_outputs(tw_fit_plan *plan, const talweg_fit_results *out)
{
    if (plan->fits > 0 && (!out->parameters || !out->outcomes))
        return TW_FAIL(TALWEG_INVALID, "the results need arrays for parameters and outcomes");
    const size_t row = plan->model.parameters * plan->real_bytes;
    plan->outputs[TW_FIT_PARAMETERS] = (tw_fit_output){out->parameters, row};
    plan->outputs[TW_FIT_OUTCOMES] = (tw_fit_output){out->outcomes, sizeof *out->outcomes};
    plan->outputs[TW_FIT_ERRORS] = (tw_fit_output){out->errors, row};
    plan->outputs[TW_FIT_COVARIANCE] =
        (tw_fit_output){out->covariance, row * plan->model.parameters};
    plan->outputs[TW_FIT_COST] = (tw_fit_output){out->cost, plan->real_bytes};
    plan->outputs[TW_FIT_ITERATIONS] = (tw_fit_output){out->iterations, sizeof *out->iterations};
    return TALWEG_OK;
}

/* What stands in for kernels/fit/config.h. */
static void print_config(tw_text *out, const tw_fit_plan *plan, bool is_poisson)
{
    const tw_fit_model *model = &plan->model;
    const struct {
        const char *name;
        int value;
    } macros[] = {
        {"FP64", plan->real_bytes == sizeof(double)},
        {"LANES", (int)plan->lanes},
        {"VARIABLES", model->variables},
        {"PARAMETERS", model->parameters},
        {"UNKNOWNS", model->unknowns},
        {"SOURCE", model->is_source},
        {"GRADIENT", model->has_gradient},
        {"SHARED_X", plan->inputs[FIT_X].array.shared},
        {"WEIGHTED", tw_is_given(plan->inputs[FIT_WEIGHTS].array)},
        {"BOUNDED",
         tw_is_given(plan->inputs[FIT_LOWER].array) || tw_is_given(plan->inputs[FIT_UPPER].array)},
        {"POISSON", is_poisson},
    };
    for (size_t i = 0; i < TW_COUNT(macros); i++)
        tw_print(out, "#define FIT_%s %d\n", macros[i].name, macros[i].value);
    tw_print(out, "#define FIT_COLUMNS");
    for (int k = 0; k < model->parameters; k++)
        tw_print(out, "%s %d", k ? "," : "", model->columns[k]);
}

static talweg_status create_kernel(tw_fit_plan *plan, bool is_poisson)
{
    const tw_profile profile = plan->device->profile;
    /* Vectors of two registers would leave too few for the sums. */
    const size_t width = tw_min(profile.width, plan->device->info.native_width < 16 ? 8 : 16);
    plan->lanes = profile.gpu ? 1 : width * sizeof(float) / plan->real_bytes;
    tw_text config = {0};
    print_config(&config, plan, is_poisson);
    TW_TRY(tw_text_finish(&config));
    const tw_source source = {"fit/fit.cl", config.data, plan->model.code.data,
                              plan->model.is_source};
    const talweg_status status =
        tw_kernel_create(&plan->kernel, plan->device, source, "tw_fit_rows",
                         tw_min(profile.group_size, GPU_GROUP_SIZE));
    free(config.data);
    return status;
}

static talweg_status make_plan(tw_fit_plan *plan, const talweg_fit_results *out,
                               const talweg_fit_model *model, const talweg_fit_data *data,
                               const char *options)
{
    tw_spec spec = {.owner = "fit"};
    tw_spec_add(&spec, options_of_fit);
    TW_TRY(tw_spec_parse(&spec, options ? options : ""));
    const bool fp64 = spec.values[DTYPE] != 0;
    if (fp64 && !plan->device->info.fp64)
        return TW_FAIL(TALWEG_INVALID, "%s has no fp64; use dtype=fp32, or another device",
                       plan->device->info.name);
    plan->real_bytes = fp64 ? sizeof(double) : sizeof(float);
    plan->job.ftol = spec.values[FTOL] >= 0 ? (float)spec.values[FTOL] : fp64 ? 1e-8F : 1e-6F;
    plan->job.max_iterations = (uint32_t)spec.values[MAX_ITERATIONS];
    plan->job.absolute_weights = spec.values[ABSOLUTE_WEIGHTS] != 0;

    TW_TRY(tw_fit_model_create(&plan->model, model, fp64));
    TW_TRY(plan_inputs(plan, data));
    TW_TRY(plan_outputs(plan, out));
    TW_TRY(tw_fit_check_work(plan));
    return create_kernel(plan, spec.values[LIKELIHOOD] != 0);
}

talweg_status talweg_fit(const talweg_fit_results *out, talweg_device *device,
                         const talweg_fit_model *model, const talweg_fit_data *data,
                         const char *options)
{
    TW_REQUIRE(out);
    TW_REQUIRE(device);
    TW_REQUIRE(model);
    TW_REQUIRE(data);
    tw_fit_plan plan = {device};
    talweg_status status = make_plan(&plan, out, model, data, options);
    if (status == TALWEG_OK)
        status = tw_fit_in_chunks(&plan);
    tw_kernel_release(&plan.kernel);
    tw_fit_model_free(&plan.model);
    return status;
}

const char *talweg_fit_outcome_text(talweg_fit_outcome outcome)
{
    static const char *const texts[] = {
        [TALWEG_FIT_CONVERGED] = "converged",
        [TALWEG_FIT_ITERATION_LIMIT] =
            "reached max_iterations; give a nearer start, bounds, or a higher limit",
        [TALWEG_FIT_SINGULAR] = "ended where the data do not determine every parameter; give a "
                                "nearer start, fix a parameter, or if this was fp32, use fp64",
        [TALWEG_FIT_STALLED] = "found no lower point, although the slope is not 0; the model has a "
                               "corner, an edge or a wrong gradient there",
        [TALWEG_FIT_BAD_START] = "the model or a derivative is not finite at the start, or the "
                                 "model is not above 0 there where a count is",
        [TALWEG_FIT_BAD_BOUNDS] = "a bound is NaN, or a lower bound is above its upper one",
        [TALWEG_FIT_BAD_DATA] = "the data have an infinite value, or a negative weight or count",
        [TALWEG_FIT_TOO_FEW_POINTS] = "there are fewer points than parameters to fit",
    };
    return (size_t)outcome < TW_COUNT(texts) ? texts[outcome] : "unknown outcome";
}
