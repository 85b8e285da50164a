/* The OpenCL that a program writes beside Talweg: its own buffers and kernels. */
#ifndef EXAMPLES_COMPUTE_H
#define EXAMPLES_COMPUTE_H

#include <stdio.h>

#include "common/fail.h"

typedef struct {
    size_t size;
    const void *value;
} argument;

#define ARG(lvalue)                                                                                \
    {                                                                                              \
        sizeof(__typeof__(lvalue)), &(lvalue)                                                      \
    }

/* Prints each device with the index that selects it. */
bool list_devices(void);
/* Prints what to do about each GPU that is present, but that OpenCL does not show. */
bool advise_on_cards(FILE *stream);

/* `initial` may be NULL. release_buffer takes NULL too. */
bool create_buffer(cl_mem *out, talweg_device *device, size_t bytes, const void *initial);
void release_buffer(cl_mem buffer);
/* Enqueues filling the first `bytes` with a repeated word. */
bool fill_buffer(talweg_device *device, cl_mem buffer, cl_uint word, size_t bytes);

/* Builds `source` and creates the kernel of each name. release_kernels takes NULL ones too. */
bool create_kernels(cl_kernel *out, talweg_device *device, const char *source, const char *options,
                    const char *const *names, size_t count);
void release_kernels(const cl_kernel *kernels, size_t count);

/* Enqueues `columns` by `rows` work-items. Columns are rounded up to whole work-groups, so the
 * kernel checks get_global_id(0). */
bool launch(talweg_device *device, cl_kernel kernel, size_t columns, size_t rows,
            const argument *arguments, size_t count);

/* LAUNCH(device, kernel, columns, rows, ARG(buffer), ARG(count)) */
#define LAUNCH(device, kernel, columns, rows, ...)                                                 \
    launch(device, kernel, columns, rows, (const argument[]){__VA_ARGS__},                         \
           COUNT(((const argument[]){__VA_ARGS__})))

/* A monotonic clock, in seconds. */
double now(void);

#endif
