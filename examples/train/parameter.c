#include "parameter.h"

bool parameter_add(parameter *out, talweg_optimizer *opt, const char *name, size_t rank,
                   const size_t *shape, const char *group)
{
    TRY_TALWEG(talweg_add_tensor(&out->tensor, opt, name, rank, shape, group));
    TRY_TALWEG(talweg_role_size(&out->count, out->tensor, "param"));
    double param_dtype, grad_dtype;
    TRY_TALWEG(talweg_get(&param_dtype, opt, group, "param_dtype"));
    TRY_TALWEG(talweg_get(&grad_dtype, opt, group, "grad_dtype"));
    out->param_dtype = (dtype)param_dtype;
    out->grad_dtype = (dtype)grad_dtype;
    return true;
}

size_t parameter_gradient_bytes(const parameter *self)
{
    return self->count * (sizeof(float) + (self->grad_dtype == F32 ? 0 : sizeof(cl_half)));
}

/* The 16-bit form follows the fp32 one, and a bound offset counts elements of its own format. */
bool parameter_share_gradient(parameter *self, cl_mem buffer)
{
    self->gradient = (talweg_view){buffer};
    const size_t offset = self->grad_dtype == F32 ? 0 : 2 * self->count;
    return talweg_ok(talweg_bind(self->tensor, "grad", buffer, offset));
}

bool parameter_attach(parameter *self, engine *on)
{
    const size_t bytes = self->count * sizeof(float);
    if (self->param_dtype != F32)
        TRY(create_buffer(&self->value_copy, on->device, bytes, NULL));
    if (self->gradient.buffer) /* shared */
        return true;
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
                   self->gradient.buffer, "grad");
}
