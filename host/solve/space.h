/* The vectors of one problem: their precision, their bounds, and the passes over them. */
#ifndef TW_SOLVE_SPACE_H
#define TW_SOLVE_SPACE_H

#include "device/buffer.h"
#include "device/kernel.h"

enum {
    TW_MAX_HISTORY = 100, /* also the most rows that a pass reports */
    TW_DENSE_BLOCK = 32,
    TW_DENSE_PATCH = 4
};

/* The kernels of kernels/solve/. Up to TW_BLEND_PAIRS they work tile by tile, the next two row by
 * row, and TW_SOLVE_BLOCK on one block. */
typedef enum {
    TW_COMBINE,
    TW_ADVANCE,
    TW_CONFINE,
    TW_PLACE,
    TW_MEASURE,
    TW_KEEP_INSIDE,
    TW_TURN_DOWNHILL,
    TW_KEEP_FALLING,
    TW_RECORD_PAIR,
    TW_REVIEW_PAIRS,
    TW_COPY_PAIR,
    TW_BLEND_PAIRS,
    TW_MULTIPLY_ROWS,
    TW_ADD_OUTER,
    TW_SOLVE_BLOCK,
    TW_FINISH,
    TW_SCATTER,
    TW_SHIFT_DIAGONAL,
    TW_SUM_COLUMNS,
    TW_UPDATE_PANEL,
    TW_FACTOR_BLOCK,
    TW_SOLVE_PANEL,
    TW_ELIMINATE_BLOCK,
    TW_PASS_COUNT
} tw_pass;

typedef struct {
    tw_buffer values;
    cl_uint stride; /* 0 while `values` is one number repeated */
} tw_bound;

typedef struct {
    talweg_device *device;
    size_t size;
    bool fp64;
    size_t element_bytes;
    double epsilon;

    size_t width;     /* elements in one of the kernels' vectors */
    cl_ulong vectors; /* of those, in a buffer */
    size_t tile_bytes, tiles;
    tw_kernel kernels[TW_PASS_COUNT];
    size_t spans;               /* of tiles, each of which a work-group of TW_FINISH merges */
    tw_buffer partials, totals; /* a row for each tile, and for each span */
    void *host_totals;

    tw_bound lower, upper;
    cl_int bounded;
} tw_space;

/* Works out the sizes, and takes nothing from the device yet. */
talweg_status tw_space_plan(tw_space *out, talweg_device *device, size_t size, bool fp64);
/* `rows` is the most that a pass will report. */
talweg_status tw_space_open(tw_space *space, size_t rows, double lower, double upper);
/* Takes a zeroed or half-opened space too. */
void tw_space_close(tw_space *space);

size_t tw_vector_bytes(const tw_space *space);
talweg_status tw_vector_create(tw_buffer *out, const tw_space *space);

/* Kernel arguments */

typedef union {
    float narrow;
    double wide;
} tw_real;

tw_argument tw_real_argument(tw_real *storage, const tw_space *space, double value);
#define TW_REAL(space, value) tw_real_argument(&(tw_real){0}, space, value)
#define TW_UINT(value) ((tw_argument){sizeof(cl_uint), &(cl_uint){(cl_uint)(value)}})
#define TW_ULONG(value) ((tw_argument){sizeof(cl_ulong), &(cl_ulong){value}})
#define TW_BUFFER(buffer) TW_ARGUMENT((buffer).handle)
/* What a pass over tiles begins with, and what BOX stands for in the kernels. */
#define TW_TILES(space) TW_BUFFER((space)->partials), TW_ARGUMENT((space)->vectors)
#define TW_BOX(space)                                                                              \
    TW_BUFFER((space)->lower.values), TW_ARGUMENT((space)->lower.stride),                          \
        TW_BUFFER((space)->upper.values), TW_ARGUMENT((space)->upper.stride)

/* `work` counts tiles, rows or blocks for the passes that work by those, else work-items. */
talweg_status tw_space_launch(const tw_space *space, tw_pass pass, size_t work,
                              const tw_argument *arguments, size_t argument_count);
#define TW_LAUNCH(space, pass, work, ...)                                                          \
    tw_space_launch(space, pass, work, (const tw_argument[]){__VA_ARGS__},                         \
                    TW_COUNT(((const tw_argument[]){__VA_ARGS__})))

/* Waits for the last pass's rows: `sums` sums and then maxima, four numbers in all. */
talweg_status tw_space_collect(double (*out)[4], const tw_space *space, size_t rows, int sums);

/* Converts between doubles and the space's elements. */
void tw_space_encode(void *out, const tw_space *space, const double *values, size_t count);
void tw_space_decode(double *out, const tw_space *space, const void *elements, size_t count);
/* Waits for a buffer's first elements, as doubles. */
talweg_status tw_space_read(const tw_space *space, cl_mem buffer, double *values, size_t count);
/* The nearest element to a bound that lies on its `inside`, which is +INFINITY or -INFINITY. */
double tw_round_inwards(const tw_space *space, double bound, double inside);

#endif
