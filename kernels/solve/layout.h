/* What the solvers' passes and the host agree on. This file is C and OpenCL C at once. */
#ifndef TW_SOLVE_LAYOUT_H
#define TW_SOLVE_LAYOUT_H

/* What the caller may say about each unknown. */
enum {
    TW_LOWER,
    TW_UPPER,
    TW_SCALE, /* its typical size */
    TW_L1,    /* the weight of its absolute value in the penalty */
    TW_TRAIT_COUNT
};

/* A pass reports rows of four numbers, from row 0. Those of an iteration of L-BFGS have places of
 * their own, so that one read fetches them all. */
enum {
    TW_PLACEMENT_ROW,
    TW_MEASURE_ROW,                  /* and the next */
    TW_PAIR_ROW = TW_MEASURE_ROW + 2 /* and one more for each further pair */
};

/* The losses of least squares, in the order of the option's words. */
enum {
    TW_LINEAR,
    TW_SOFT_L1,
    TW_HUBER,
    TW_CAUCHY,
    TW_ARCTAN
};

enum {
    TW_MAX_HISTORY = 100
};

#endif
