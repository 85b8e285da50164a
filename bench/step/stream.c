#define _DEFAULT_SOURCE /* madvise */
#include "step/stream.h"

#include <sys/mman.h>
#include <unistd.h>

#include <talweg/host.h>

#include "bench_kernels.h"

enum {
    MAX_SLICES = 64,
    FILLING = 0x81, /* each byte at the start; an array that is only read keeps it */
    ABSENT = 0x7E
};

/* A work-group's size, and the vectors that each of its items moves. */
typedef struct {
    size_t group_size;
    cl_uint vectors;
} launch_shape;

static const launch_shape cpu_shapes[] = {{1, 1024}, {1, 16384}};
static const launch_shape gpu_shapes[] = {{256, 1},  {256, 2}, {256, 4},
                                          {256, 16}, {128, 1}, {64, 4}};

/* As much of every array as one allocation holds. */
typedef struct {
    cl_uint vectors;
    cl_mem arrays[MAX_ARRAYS];
} stream_slice;

typedef struct {
    talweg_device *device;
    bench_traffic traffic;
    size_t width; /* elements in a vector */
    launch_shape shape;
    cl_kernel passes[MAX_PASSES];
    stream_slice slices[MAX_SLICES];
    size_t slice_count;
} stream;

static bool enqueue_pass(const stream *s, size_t pass, const stream_slice *slice)
{
    cl_kernel kernel = s->passes[pass];
    const cl_uint tile = s->shape.group_size * s->shape.vectors;
    const cl_uint numbers[] = {slice->vectors, tile, ABSENT};
    cl_uint next = 0;
    for (; next < COUNT(numbers); next++)
        TRY_CL(clSetKernelArg, kernel, next, sizeof(cl_uint), &numbers[next]);
    for (size_t i = 0; i < s->traffic.array_count; i++)
        if (s->traffic.passes[pass][i])
            TRY_CL(clSetKernelArg, kernel, next++, sizeof(cl_mem), &slice->arrays[i]);
    const size_t items = (slice->vectors + tile - 1) / tile * s->shape.group_size;
    TRY_CL(clEnqueueNDRangeKernel, talweg_device_queue(s->device), kernel, 1, NULL, &items,
           &s->shape.group_size, 0, NULL, NULL);
    return true;
}

static bool run(double *seconds, void *state, size_t steps)
{
    const stream *s = state;
    const double start = now();
    for (size_t step = 0; step < steps; step++)
        for (size_t pass = 0; pass < MAX_PASSES && s->passes[pass]; pass++)
            for (size_t i = 0; i < s->slice_count; i++)
                TRY(enqueue_pass(s, pass, &s->slices[i]));
    TRY_CL(clFinish, talweg_device_queue(s->device));
    *seconds = now() - start;
    return true;
}

static void close_stream(void *state)
{
    stream *s = state;
    release_kernels(s->passes, MAX_PASSES);
    for (size_t i = 0; i < s->slice_count; i++)
        for (size_t array = 0; array < MAX_ARRAYS; array++)
            release_buffer(s->slices[i].arrays[array]);
    free(s);
}

static bool compile_pass(stream *s, size_t pass)
{
    static const char *const types[] = {[1] = "uchar", [2] = "ushort", [4] = "uint"};
    char source[4096];
    int used = sprintf(source, "#define WIDTH %zu\n#define EACH_ARRAY(X)", s->width);
    const int empty = used;
    for (size_t i = 0; i < s->traffic.array_count; i++) {
        const access_kind access = s->traffic.passes[pass][i];
        if (access)
            used += sprintf(source + used, " X(a%zu, %s, %d, %d)", i,
                            types[(size_t)s->traffic.element_bytes[i]], (access & READS) != 0,
                            (access & WRITES) != 0);
    }
    snprintf(source + used, sizeof source - (size_t)used, "\n%s", source_step_stream);
    return used == empty ||
           create_kernels(&s->passes[pass], s->device, source, "-w", (const char *[]){"stream"}, 1);
}

static size_t array_bytes(const stream *s, const stream_slice *slice, size_t array)
{
    return slice->vectors * s->width * (size_t)s->traffic.element_bytes[array];
}

/* Talweg asks for them on a CPU, so its limit has to as well. */
static bool prefer_huge_pages(const stream *s, cl_mem array, size_t bytes)
{
    if (!talweg_device_shares_memory(s->device))
        return true;
    cl_command_queue queue = talweg_device_queue(s->device);
    cl_int code;
    char *data =
        clEnqueueMapBuffer(queue, array, CL_TRUE, CL_MAP_READ, 0, bytes, 0, NULL, NULL, &code);
    TRY(code == CL_SUCCESS || FAIL("clEnqueueMapBuffer failed with OpenCL error %d", code));
#ifdef MADV_HUGEPAGE
    const size_t before = (uintptr_t)data % sysconf(_SC_PAGESIZE);
    madvise(data - before, before + bytes, MADV_HUGEPAGE);
#endif
    TRY_CL(clEnqueueUnmapMemObject, queue, array, data, 0, NULL, NULL);
    return true;
}

static bool create_arrays(stream *s, size_t elements, size_t max_allocation)
{
    const size_t most = (size_t)fmin((double)max_allocation / sizeof(float), 0x1p31) / s->width;
    for (size_t left = (elements + s->width - 1) / s->width; left > 0;) {
        if (s->slice_count == MAX_SLICES)
            return FAIL("%zu elements need more than %d buffers a role", elements, MAX_SLICES);
        stream_slice *slice = &s->slices[s->slice_count++];
        slice->vectors = left < most ? left : most;
        left -= slice->vectors;
        for (size_t i = 0; i < s->traffic.array_count; i++) {
            const cl_uint filling = FILLING * 0x01010101U;
            TRY(create_buffer(&slice->arrays[i], s->device, array_bytes(s, slice, i), NULL));
            TRY(prefer_huge_pages(s, slice->arrays[i], array_bytes(s, slice, i)));
            TRY(fill_buffer(s->device, slice->arrays[i], filling, array_bytes(s, slice, i)));
        }
    }
    return true;
}

/* After one step, the very last element of each array shows every pass that wrote it. */
static bool check(stream *s)
{
    double seconds;
    TRY(run(&seconds, s, 1));
    const stream_slice *last = &s->slices[s->slice_count - 1];
    for (size_t i = 0; i < s->traffic.array_count; i++) {
        cl_uchar found, expected = FILLING;
        for (size_t pass = 0; pass < MAX_PASSES; pass++)
            if (s->traffic.passes[pass][i] & WRITES)
                expected = s->traffic.passes[pass][i] & READS ? expected + 1 : 1;
        const size_t offset = array_bytes(s, last, i) - (size_t)s->traffic.element_bytes[i];
        TRY_CL(clEnqueueReadBuffer, talweg_device_queue(s->device), last->arrays[i], CL_TRUE,
               offset, 1, &found, 0, NULL, NULL);
        if (found != expected)
            return FAIL("stream: array %zu ends in %u, not %u", i, found, expected);
    }
    return true;
}

/* The limit is the best that any of the shapes reaches. */
static bool choose_shape(stream *s, const bench_contender *self, const launch_shape *shapes,
                         size_t count)
{
    size_t limit;
    TRY_CL(clGetKernelWorkGroupInfo, s->passes[0], talweg_device_id(s->device),
           CL_KERNEL_WORK_GROUP_SIZE, sizeof limit, &limit, NULL);
    launch_shape best = {0};
    double least = INFINITY;
    for (size_t i = 0; i < count; i++) {
        double seconds;
        s->shape = (launch_shape){shapes[i].group_size < limit ? shapes[i].group_size : limit,
                                  shapes[i].vectors};
        TRY(i > 0 || check(s));
        TRY(time_alone(&seconds, self));
        if (seconds < least) {
            least = seconds;
            best = s->shape;
        }
    }
    s->shape = best;
    return true;
}

bool open_stream(bench_race *race, const bench_traffic *traffic, size_t elements)
{
    double memory = 0;
    for (size_t i = 0; i < traffic->array_count; i++)
        memory += floor(traffic->element_bytes[i]) * (double)elements;
    if (bytes_per_element(traffic) == 0 || !admits(race, "stream", memory))
        return true;
    const bench_session *session = race->session;
    stream *s = allocate(1, sizeof *s);
    *s = (stream){session->device, *traffic, .width = session->on_gpu ? 4 : 16};
    bench_contender *self =
        enter(race, (bench_contender){"stream", "", s, run, close_stream, 0, memory});

    for (size_t i = 0; i < traffic->array_count; i++) {
        /* The scales of 8-bit blocks are left out, so shares compare bytes a second, not times. */
        s->traffic.element_bytes[i] = floor(traffic->element_bytes[i]);
        s->width = (size_t)fmax((double)s->width, 16 / s->traffic.element_bytes[i]);
    }
    self->traffic = bytes_per_element(&s->traffic) * (double)elements;
    for (size_t pass = 0; pass < MAX_PASSES; pass++)
        TRY(compile_pass(s, pass));
    TRY(create_arrays(s, elements, session->max_allocation));
    return session->on_gpu ? choose_shape(s, self, gpu_shapes, COUNT(gpu_shapes))
                           : choose_shape(s, self, cpu_shapes, COUNT(cpu_shapes));
}
