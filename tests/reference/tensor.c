/* What a step does around its rule: decay, look-ahead and averages. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "reference/reference.h"

enum {
    ARRAYS = 6 + TALWEG_MAX_SLOTS
};

static size_t count_of(const plain_tensor *tensor)
{
    return tensor->rows * tensor->columns;
}

/* Enough for the bases of all blocks, by the manual's limit on SOAP's state. */
static size_t room_for_bases(const plain_tensor *tensor)
{
    return tensor->rule->driver == TALWEG_ROTATED ? 4 * count_of(tensor) + (size_t)32 * 32 : 0;
}

static size_t count_all(const plain_tensor *tensor)
{
    return ARRAYS * count_of(tensor) + 2 * room_for_bases(tensor);
}

static double default_of(const talweg_rule *rule, const char *key)
{
    talweg_option option;
    for (size_t i = 0; talweg_option_at(&option, rule, i); i++)
        if (strcmp(option.name, key) == 0)
            return option.initial;
    return 0;
}

static void place_arrays(plain_tensor *tensor, double *memory)
{
    double **const named[] = {&tensor->param,   &tensor->grad,    &tensor->iterate,
                              &tensor->average, &tensor->row_var, &tensor->col_var};
    for (size_t i = 0; i < ARRAYS; i++)
        *(i < TALWEG_MAX_SLOTS ? &tensor->slots[i] : named[i - TALWEG_MAX_SLOTS]) =
            memory + i * count_of(tensor);
    tensor->basis = memory + ARRAYS * count_of(tensor);
    tensor->covariance = tensor->basis + room_for_bases(tensor);
}

bool plain_create(plain_tensor *out, const talweg_rule *rule, size_t rows, size_t columns)
{
    *out = (plain_tensor){
        .rule = rule,
        .rows = rows,
        .columns = columns,
        .lr = default_of(rule, "lr"),
        .weight_decay = default_of(rule, "weight_decay"),
        .decoupled = default_of(rule, "decoupled_weight_decay") != 0,
        .lookahead = default_of(rule, "lookahead") < 0 ? default_of(rule, "momentum") : 0,
        .ema = -1,
    };
    double *memory = plain_update_of(rule->name) ? calloc(count_all(out), sizeof *memory) : NULL;
    if (memory)
        place_arrays(out, memory);
    return memory != NULL;
}

void plain_destroy(plain_tensor *tensor)
{
    free(tensor->slots[0]);
}

void plain_copy(plain_tensor *to, const plain_tensor *from)
{
    double *memory = memcpy(to->slots[0], from->slots[0], count_all(from) * sizeof *memory);
    *to = *from;
    place_arrays(to, memory);
}

double *plain_role(const plain_tensor *tensor, const char *role)
{
    const struct {
        const char *name;
        double *array;
    } roles[] = {{"param", tensor->param},
                 {"master", tensor->param},
                 {"grad", tensor->grad},
                 {"iterate", tensor->iterate},
                 {"average", tensor->average},
                 {"row_var", tensor->row_var},
                 {"col_var", tensor->col_var},
                 {"basis", tensor->basis},
                 {"covariance", tensor->covariance}};
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++)
        if (strcmp(role, roles[i].name) == 0)
            return roles[i].array;
    for (size_t i = 0; tensor->rule->slots && tensor->rule->slots[i].name; i++)
        if (strcmp(role, tensor->rule->slots[i].name) == 0)
            return tensor->slots[i];
    return NULL;
}

void plain_restart(plain_tensor *tensor)
{
    const char *const copies[] = {"iterate", "average", "z", "ax", "p0"};
    for (size_t i = 0; i < sizeof copies / sizeof *copies; i++)
        if (plain_role(tensor, copies[i]))
            memcpy(plain_role(tensor, copies[i]), tensor->param, count_of(tensor) * sizeof(double));
    tensor->averaged_steps = 0;
}

static void step_schedule_free(plain_tensor *tensor)
{
    double *z = plain_role(tensor, "z"), *lr_max = plain_role(tensor, "lr_max");
    double *total = plain_role(tensor, "total_weight"); /* in units of lr_max^2 */
    const double largest = fmax(*lr_max, tensor->lr);
    *total = *total * pow(*lr_max / largest, 2) + 1;
    *lr_max = largest;
    for (size_t i = 0; tensor->decoupled && i < count_of(tensor); i++)
        z[i] -= tensor->lr * tensor->weight_decay * tensor->param[i];
    plain_update_of(tensor->rule->name)(tensor, z);
    for (size_t i = 0; i < count_of(tensor); i++) {
        tensor->average[i] += (z[i] - tensor->average[i]) / *total;
        tensor->iterate[i] = tensor->param[i] = 0.9 * tensor->average[i] + 0.1 * z[i];
    }
}

void plain_step(plain_tensor *tensor)
{
    tensor->steps++;
    tensor->averaged_steps++;
    for (size_t i = 0; !tensor->decoupled && i < count_of(tensor); i++)
        tensor->grad[i] += tensor->weight_decay * tensor->iterate[i];
    if (tensor->rule->driver == TALWEG_SCHEDULE_FREE) {
        step_schedule_free(tensor);
        return;
    }
    const double shrink = tensor->decoupled ? 1 - tensor->lr * tensor->weight_decay : 1;
    double *w = tensor->param;
    for (size_t i = 0; i < count_of(tensor); i++)
        w[i] = shrink * tensor->iterate[i];
    plain_update_of(tensor->rule->name)(tensor, w);
    const double share =
        tensor->ema < 0 ? 1 : (1 - tensor->ema) / (1 - pow(tensor->ema, tensor->averaged_steps));
    for (size_t i = 0; i < count_of(tensor); i++) {
        const double moved = w[i] - tensor->iterate[i];
        tensor->iterate[i] = w[i];
        tensor->average[i] += share * (w[i] - tensor->average[i]);
        w[i] += tensor->lookahead * moved;
    }
}
