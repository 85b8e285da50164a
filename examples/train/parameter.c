#include "parameter.h"

static bool read_options(parameter *self, talweg_optimizer *opt)
{
    const char *group = talweg_tensor_group(self->tensor);
    double param_dtype, grad_dtype;
    TRY_TALWEG(talweg_get(&param_dtype, opt, group, "param_dtype"));
    TRY_TALWEG(talweg_get(&grad_dtype, opt, group, "grad_dtype"));
    self->param_dtype = (dtype)param_dtype;
    self->grad_dtype = (dtype)grad_dtype;
    return true;
}

bool parameter_attach(parameter *self, engine *on, talweg_optimizer *opt)
{
    TRY(read_options(self, opt));
    TRY_TALWEG(talweg_role_size(&self->count, self->tensor, "param"));
    const size_t bytes = self->count * sizeof(float);
    if (self->param_dtype != F32)
        TRY(create_buffer(&self->value_copy, on->device, bytes, NULL));
    if (self->grad_dtype == F32)
        return talweg_ok(talweg_get_view(&self->gradient, self->tensor, "grad"));
    TRY(create_buffer(&self->gradient_copy, on->device, bytes, NULL));
    self->gradient = (talweg_view){self->gradient_copy};
    return true;
}

void parameter_destroy(parameter *self)
{
    release_buffer(self->value_copy);
    release_buffer(self->gradient_copy);
}

static bool convert(const parameter *self, engine *on, kernel_name kernel, cl_mem copy,
                    const char *role)
{
    talweg_view stored;
    TRY_TALWEG(talweg_get_view(&stored, self->tensor, role));
    const cl_uint offset = stored.offset, count = self->count;
    return RUN(on, kernel, count, 1, ARG(copy), ARG(stored.buffer), ARG(offset), ARG(count));
}

bool parameter_fetch(parameter *self, engine *on)
{
    if (self->param_dtype == F32)
        return talweg_ok(talweg_get_view(&self->value, self->tensor, "param"));
    self->value = (talweg_view){self->value_copy};
    return convert(self, on, self->param_dtype == BF16 ? WIDEN_BF16 : WIDEN_F16, self->value_copy,
                   "param");
}

bool parameter_deliver(parameter *self, engine *on)
{
    return self->grad_dtype == F32 ||
           convert(self, on, self->grad_dtype == BF16 ? NARROW_BF16 : NARROW_F16,
                   self->gradient_copy, "grad");
}
