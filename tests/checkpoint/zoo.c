#include "checkpoint/zoo.h"

#define SPEC                                                                                       \
    "nadam lr=0.01 ema=0.9 schedule=cosine total_steps=20 loss_scale=dynamic initial_scale=4 "     \
    "growth_interval=3 seed=7"

static const struct {
    const char *name, *options;
} groups[] = {
    {"bf16", "adam param_dtype=bf16 state_dtype=q8 ema=off"},
    {"f16", "rmsprop param_dtype=f16 state_dtype=bf16 momentum=0.5 ema=off"},
    {"ahead", "nag lr=0.1 row_mask=true param_dtype=bf16 master=none ema=off"},
};

static const struct {
    const char *name, *group;
    size_t rank, shape[2];
} tensors[] = {
    {"w", NULL, 2, {3, 5}},     {"__metadata__", NULL, 0}, {"talweg/state/exp_avg/w", NULL, 1, {2}},
    {"empty", NULL, 2, {0, 4}}, {ODD_NAME, NULL, 1, {3}},  {"b", "bf16", 1, {37}},
    {"h", "f16", 2, {2, 3}},    {"n", "ahead", 2, {4, 2}},
};

talweg_status create_zoo(talweg_optimizer **out, talweg_device *device)
{
    talweg_status status = talweg_optimizer_create(out, device, SPEC);
    for (size_t i = 0; i < sizeof groups / sizeof *groups && status == TALWEG_OK; i++)
        status = talweg_add_group(*out, groups[i].name, groups[i].options);
    for (size_t i = 0; i < sizeof tensors / sizeof *tensors && status == TALWEG_OK; i++)
        status = talweg_add_tensor(NULL, *out, tensors[i].name, tensors[i].rank, tensors[i].shape,
                                   tensors[i].group);
    return status == TALWEG_OK ? talweg_allocate(*out) : status;
}
