/* The contender "clblast" for Muon: five Newton-Schulz iterations, without the rest of the step. */
#include <clblast_c.h>

#include "step/contenders.h"

typedef struct {
    talweg_device *device;
    const bench_model *model;
    cl_mem start, x[2], gram, polynomial;
} products;

/* to = alpha a b + beta c, where `to` is `rows` by `columns`. */
typedef struct {
    cl_mem a, b, c;
    size_t rows, columns, depth;
    float alpha, beta;
    bool turns_a, turns_b;
} product;

static bool multiply(const products *self, cl_mem to, product p)
{
    cl_command_queue queue = talweg_device_queue(self->device);
    TRY_CL(clEnqueueCopyBuffer, queue, p.c, to, 0, 0, p.rows * p.columns * sizeof(float), 0, NULL,
           NULL);
    TRY_CL(CLBlastSgemm, CLBlastLayoutRowMajor,
           p.turns_a ? CLBlastTransposeYes : CLBlastTransposeNo,
           p.turns_b ? CLBlastTransposeYes : CLBlastTransposeNo, p.rows, p.columns, p.depth,
           p.alpha, p.a, 0, p.turns_a ? p.rows : p.depth, p.b, 0, p.turns_b ? p.depth : p.columns,
           p.beta, to, 0, p.columns, &queue, NULL);
    return true;
}

/* Leaves the result in x[0]. The first iteration also divides by the norm. */
static bool orthogonalise(const products *self, const model_tensor *tensor, float norm)
{
    const size_t rows = tensor->shape[0], columns = tensor->shape[1];
    const bool tall = rows > columns;
    const size_t n = tall ? columns : rows;
    cl_mem r = self->gram, z = self->polynomial;
    for (int i = 0; i < 5; i++) {
        cl_mem x = i == 0 ? self->start : self->x[(i - 1) % 2];
        const float scale = i == 0 ? 1 / norm : 1;
        TRY(multiply(self, r,
                     (product){x, x, x, n, n, tensor->count / n, scale * scale, 0, tall, !tall}));
        TRY(multiply(self, z, (product){r, r, r, n, n, n, 2.0315F, -4.775F}));
        TRY(multiply(
            self, self->x[i % 2],
            (product){tall ? x : z, tall ? z : x, x, rows, columns, n, scale, 3.4445F * scale}));
    }
    return true;
}

/* The matrices are of random signs, so that a norm is the root of their size. */
static bool run(double *seconds, void *state, size_t steps)
{
    const products *self = state;
    const double start = now();
    for (size_t i = 0; i < steps * self->model->count; i++) {
        const model_tensor *tensor = &self->model->tensors[i % self->model->count];
        TRY(orthogonalise(self, tensor, sqrtf((float)tensor->count)));
    }
    TRY_CL(clFinish, talweg_device_queue(self->device));
    *seconds = now() - start;
    return true;
}

static void close_products(void *state)
{
    products *self = state;
    const cl_mem all[] = {self->start, self->x[0], self->x[1], self->gram, self->polynomial};
    for (size_t i = 0; i < COUNT(all); i++)
        release_buffer(all[i]);
    CLBlastClearCache();
    free(self);
}

/* The iterations leave the singular values between 0.68 and 1.21. */
static bool check(products *self, float *values)
{
    const model_tensor *last = &self->model->tensors[self->model->count - 1];
    double seconds, squares = 0;
    TRY(run(&seconds, self, 1));
    TRY_CL(clEnqueueReadBuffer, talweg_device_queue(self->device), self->x[0], CL_TRUE, 0,
           last->count * sizeof *values, values, 0, NULL, NULL);
    for (size_t i = 0; i < last->count; i++)
        squares += values[i] * values[i];
    const double typical = sqrt(squares / fmin((double)last->shape[0], (double)last->shape[1]));
    return (typical > 0.68 && typical < 1.21) ||
           FAIL("clblast is wrong: its singular values are about %g, and should be near 1",
                typical);
}

bool open_clblast_products(bench_race *race, const bench_job *job)
{
    const size_t bytes = job->model.largest * sizeof(float);
    if (!job->workload.by_hand || !admits(race, "clblast", 5.0 * (double)bytes))
        return true;
    products *self = allocate(1, sizeof *self);
    *self = (products){race->session->device, &job->model};
    enter(race, (bench_contender){"clblast", "products", self, run, close_products});

    TRY_TALWEG(talweg_tune_clblast(self->device));
    uint64_t seed = 1;
    for (size_t i = 0; i < job->model.largest; i++) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        job->values[i] = seed >> 63 ? 1 : -1;
    }
    cl_mem *const all[] = {&self->start, &self->x[0], &self->x[1], &self->gram, &self->polynomial};
    for (size_t i = 0; i < COUNT(all); i++)
        TRY(create_buffer(all[i], self->device, bytes, job->values));
    return check(self, job->values);
}
