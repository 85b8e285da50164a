#include "fit/model.h"

#include <stdlib.h>

#include "base/code.h"
#include "fit/derive.h"
#include "fit/emit.h"
#include "fit/formula.h"

enum {
    SOURCE_WORK = 500 /* instructions that one call of a model in OpenCL C is assumed to take */
};

typedef struct {
    tw_names variables, parameters, fixed;
} declarations;

static talweg_status declare(declarations *out, const talweg_fit_model *given)
{
    const int most = TALWEG_MAX_FIT_PARAMETERS;
    TW_TRY(tw_names_parse(&out->parameters, given->parameters, most, "parameters"));
    TW_TRY(tw_names_parse(&out->fixed, given->fixed, most, "fixed parameters"));
    TW_TRY(
        tw_names_parse(&out->variables, given->variables, TALWEG_MAX_FIT_VARIABLES, "variables"));
    for (int i = 0; i < out->fixed.count; i++) {
        const tw_word name = out->fixed.words[i];
        if (tw_names_find(&out->parameters, name) < 0) {
            tw_set_error("\"%.*s\" is fixed, but is not a parameter", name.length, name.start);
            tw_append_names(&out->parameters, "parameters");
            return TALWEG_INVALID;
        }
    }
    if (out->fixed.count == out->parameters.count)
        return TW_FAIL(TALWEG_INVALID, "the model needs at least one parameter that is not fixed");
    for (int i = 0; i < out->variables.count; i++) {
        const tw_word name = out->variables.words[i];
        if (tw_names_find(&out->parameters, name) >= 0)
            return TW_FAIL(TALWEG_INVALID, "\"%.*s\" is both a variable and a parameter",
                           name.length, name.start);
    }
    if (out->variables.count == 0) {
        const bool is_x = given->formula && tw_mentions(given->formula, "x") &&
                          tw_names_find(&out->parameters, tw_word_of("x")) < 0;
        out->variables = (tw_names){1, {tw_word_of(is_x ? "x" : "")}};
    }
    return TALWEG_OK;
}

static void put_unknowns_first(tw_fit_model *model, const declarations *names)
{
    model->variables = names->variables.count;
    model->parameters = names->parameters.count;
    model->unknowns = names->parameters.count - names->fixed.count;
    for (int i = 0, unknown = 0, fixed = model->unknowns; i < model->parameters; i++) {
        const bool is_fixed = tw_names_find(&names->fixed, names->parameters.words[i]) >= 0;
        model->columns[is_fixed ? fixed++ : unknown++] = i;
    }
}

static void add_entry(tw_scope *scope, tw_word name, int node)
{
    scope->entries[scope->count].name = name;
    scope->entries[scope->count++].node = node;
}

static talweg_status translate(tw_fit_model *model, tw_graph *graph, const declarations *names,
                               const char *formula, bool fp64)
{
    tw_scope scope = {0};
    for (int k = 0; k < model->parameters; k++)
        add_entry(&scope, names->parameters.words[model->columns[k]],
                  tw_leaf(graph, TW_PARAMETER, k));
    for (int i = 0; i < model->variables; i++)
        add_entry(&scope, names->variables.words[i], tw_leaf(graph, TW_VARIABLE, i));

    int results[1 + TALWEG_MAX_FIT_PARAMETERS];
    TW_TRY(tw_parse_formula(&results[0], graph, &scope, formula));
    for (int k = 0; k < model->unknowns; k++)
        if (!scope.entries[k].used)
            return TW_FAIL(TALWEG_INVALID, "it does not use the parameter \"%.*s\"",
                           scope.entries[k].name.length, scope.entries[k].name.start);
    TW_TRY(tw_derive(results + 1, graph, results[0], model->unknowns));
    return tw_emit(&model->code, &model->work, graph, results, model->unknowns, fp64);
}

static talweg_status from_formula(tw_fit_model *model, const declarations *names,
                                  const char *formula, bool fp64)
{
    tw_graph graph;
    talweg_status status = tw_graph_create(&graph);
    if (status == TALWEG_OK)
        status = tw_about(translate(model, &graph, names, formula, fp64), "formula");
    tw_graph_free(&graph);
    return status;
}

static talweg_status from_source(tw_fit_model *model, const char *source)
{
    model->is_source = true;
    model->has_gradient = tw_mentions(source, "model_with_gradient");
    if (!model->has_gradient && !tw_mentions(source, "model"))
        return TW_FAIL(TALWEG_INVALID,
                       "the source must define real model(const real *x, const real *p), or "
                       "model_with_gradient");
    model->work = SOURCE_WORK * (model->has_gradient ? 1 : 1 + 2 * model->unknowns);
    tw_print_code(&model->code, "model", source);
    return TALWEG_OK;
}

talweg_status tw_fit_model_create(tw_fit_model *out, const talweg_fit_model *given, bool fp64)
{
    *out = (tw_fit_model){0};
    if (!given->formula == !given->source)
        return TW_FAIL(TALWEG_INVALID, "a model has a formula or a source; give one of them");
    declarations names;
    TW_TRY(declare(&names, given));
    put_unknowns_first(out, &names);
    TW_TRY(given->formula ? from_formula(out, &names, given->formula, fp64)
                          : from_source(out, given->source));
    return out->code.failed ? TW_OUT_OF_MEMORY() : TALWEG_OK;
}

void tw_fit_model_free(tw_fit_model *model)
{
    free(model->code.data);
    *model = (tw_fit_model){0};
}
