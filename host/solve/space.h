/* The vectors of one problem: their precision, their traits, and the passes over them. */
#ifndef TW_SOLVE_SPACE_H
#define TW_SOLVE_SPACE_H

#include "device/buffer.h"
#include "device/kernel.h"
#include "solve/layout.h"

enum {
    TW_DENSE_BLOCK = 32,
    TW_DENSE_PATCH = 4
};

/* The kernels of kernels/solve/. Up to TW_BLEND_PAIRS they work tile by tile, the next three by
 * rows or parts of rows, and the three after those in one work-group. */
typedef enum {
    TW_COMBINE,
    TW_ADVANCE,
    TW_CONFINE,
    TW_PLACE,
    TW_POINT_DOWNHILL,
    TW_MEASURE,
    TW_KEEP_INSIDE,
    TW_TURN_DOWNHILL,
    TW_KEEP_FALLING,
    TW_COMPARE_SCALES,
    TW_TAKE_SIZES,
    TW_SUM_LOSSES,
    TW_WEIGH_RESIDUALS,
    TW_MULTIPLY_ELEMENTS,
    TW_MARK_MOVABLE,
    TW_SET_COLUMN,
    TW_RECORD_PAIR,
    TW_REVIEW_PAIRS,
    TW_COPY_PAIRS,
    TW_BLEND_PAIRS,
    TW_MULTIPLY_ROWS,
    TW_ADD_OUTER,
    TW_ADD_SLABS,
    TW_WEIGH_PAIRS,
    TW_LOOK_AHEAD,
    TW_SOLVE_BLOCK,
    TW_FINISH,
    TW_SCATTER,
    TW_SHIFT_DIAGONAL,
    TW_SUM_COLUMNS,
    TW_UPDATE_PANEL,
    TW_FACTOR_BLOCK,
    TW_SOLVE_PANEL,
    TW_ELIMINATE_BLOCK,
    TW_MULTIPLY_SLABS,
    TW_DAMP,
    TW_NUDGE,
    TW_PASS_COUNT
} tw_pass;

/* One of the traits in layout.h. */
typedef struct {
    tw_buffer values; /* for each unknown, once that is needed */
    bool varies;      /* whether those count, or `common` */
    double common;
    bool given; /* by the caller, as a vector or as a penalty above 0 */
} tw_trait;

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
    /* Each row of a report has a piece from each tile, in `partials`. Unless those are few,
     * TW_FINISH merges them into the `parts` pieces of `totals`. */
    size_t parts;
    tw_buffer partials, totals;
    void *host_totals;

    tw_trait traits[TW_TRAIT_COUNT];
    bool bounded; /* by bounds, or by the orthants of an L1 penalty */
} tw_space;

/* Works out the sizes, and takes nothing from the device yet. */
talweg_status tw_space_plan(tw_space *out, talweg_device *device, size_t size, bool fp64);
/* `pairs` is the length of the history, if there is one. */
talweg_status tw_space_open(tw_space *space, size_t pairs);
/* Takes a zeroed or half-opened space too. */
void tw_space_close(tw_space *space);

size_t tw_vector_bytes(const tw_space *space);
talweg_status tw_vector_create(tw_buffer *out, const tw_space *space);

/* Whether a pass takes less time than a wait for its result. */
bool tw_is_small(const tw_space *space);

/* Kernel arguments */

typedef union {
    float narrow;
    double wide;
} tw_real;

tw_argument tw_real_argument(tw_real *storage, const tw_space *space, double value);
tw_argument tw_common_traits(cl_double4 *storage, const tw_space *space);
cl_uint tw_varying_traits(const tw_space *space);
/* Not every driver takes a NULL buffer, so another stands in for one that is not read. */
tw_argument tw_trait_argument(const tw_space *space, int trait);
#define TW_REAL(space, value) tw_real_argument(&(tw_real){0}, space, value)
#define TW_UINT(value) ((tw_argument){sizeof(cl_uint), &(cl_uint){(cl_uint)(value)}})
#define TW_INT(value) ((tw_argument){sizeof(cl_int), &(cl_int){value}})
#define TW_ULONG(value) ((tw_argument){sizeof(cl_ulong), &(cl_ulong){value}})
#define TW_BUFFER(buffer) TW_ARGUMENT((buffer).handle)
/* What a pass over tiles begins with, and what TRAITS stands for in the kernels. */
#define TW_TILES(space) TW_BUFFER((space)->partials), TW_ARGUMENT((space)->vectors)
#define TW_TRAITS(space)                                                                           \
    tw_common_traits(&(cl_double4){{0}}, space), TW_UINT(tw_varying_traits(space)),                \
        tw_trait_argument(space, TW_LOWER), tw_trait_argument(space, TW_UPPER),                    \
        tw_trait_argument(space, TW_SCALE), tw_trait_argument(space, TW_L1)

/* `work` counts tiles, rows or blocks for the passes that work by those, else work-items. */
talweg_status tw_space_launch(const tw_space *space, tw_pass pass, size_t work,
                              const tw_argument *arguments, size_t argument_count);
#define TW_LAUNCH(space, pass, work, ...)                                                          \
    tw_space_launch(space, pass, work, (const tw_argument[]){__VA_ARGS__},                         \
                    TW_COUNT(((const tw_argument[]){__VA_ARGS__})))

/* A row of a report has `sums` sums and then maxima, four numbers in all. */

/* Merges the pieces of some rows on the device, as far as that pays, into tw_space_totals. */
talweg_status tw_space_reduce(const tw_space *space, size_t first, size_t rows, int sums);
const tw_buffer *tw_space_totals(const tw_space *space);
/* Waits for rows that have been reduced. */
talweg_status tw_space_fetch(double (*out)[4], const tw_space *space, size_t first, size_t rows,
                             int sums);
/* Reduces and fetches row 0. */
talweg_status tw_space_collect(double out[4], const tw_space *space, int sums);

/* Converts between doubles and the space's elements. Decoding may be in place. */
void tw_space_encode(void *out, const tw_space *space, const double *values, size_t count);
void tw_space_decode(double *out, const tw_space *space, const void *elements, size_t count);
/* Waits for a buffer's first elements, as doubles. */
talweg_status tw_space_read(const tw_space *space, cl_mem buffer, double *values, size_t count);
/* The nearest element to a bound that lies on its `inside`, which is +INFINITY or -INFINITY. */
double tw_round_inwards(const tw_space *space, double bound, double inside);

#endif
