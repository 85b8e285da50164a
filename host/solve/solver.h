/* A solver's state, and what a method provides. */
#ifndef TW_SOLVE_SOLVER_H
#define TW_SOLVE_SOLVER_H

#include <talweg/solve.h>

#include "base/spec.h"
#include "solve/algebra.h"

enum {
    TW_MAX_WORK = 3,
    TW_CALLBACK_KINDS = TALWEG_TRANSPOSED_PRODUCT + 1
};

#define TW_AUTO (-1)

/* A point, and the move along the solver's direction that led to it. */
typedef struct {
    tw_buffer x, gradient;
    double value; /* with the penalty; +INFINITY outside the function's domain */
    double penalty;
    double norm;                     /* the gradient's largest element that no bound holds */
    double size;                     /* x's largest element */
    double scaled_norm, scaled_size; /* the same, for the unknowns divided by their scale */
    double sensitivity;              /* the sum of |x g| that no bound holds */

    double step;
    double pace;        /* the direction's largest scaled element */
    double distance;    /* the largest change of an element */
    double forecast;    /* the change of value that the old gradient predicts */
    double start_slope; /* along the direction, where the move began, */
    double slope;       /* and here */
} tw_point;

typedef struct {
    talweg_method about;             /* first, so that the public pointer leads back here */
    const talweg_option *options[3]; /* besides those that every method takes */
    const char *defaults;            /* overrides initial values: "c2=0.1" */
    size_t work_vectors;
    size_t state_size;
    bool is_linear; /* it solves a system, and the caller gives products but no objective */
    talweg_callback_kind main_callback; /* the one that max_evaluations counts */

    /* Moves the solver to a lower point, if it finds one. The hooks after it are optional. */
    talweg_status (*iterate)(bool *moved, talweg_solver *solver);
    /* The same from a stationary point. */
    talweg_status (*escape)(bool *moved, talweg_solver *solver);
    /* Before a solve ends, makes estimated derivatives more exact, if it can. */
    talweg_status (*sharpen)(bool *has_changed, talweg_solver *solver);
    /* These stand in for the callbacks TALWEG_OBJECTIVE and TALWEG_PRODUCT. */
    talweg_status (*evaluate)(double *value, talweg_solver *solver, const tw_point *point);
    talweg_status (*multiply)(talweg_solver *solver, tw_buffer out, tw_buffer vector);
    /* Stands in for the caller's objective at the start. */
    talweg_status (*begin)(talweg_solver *solver);
    /* Forgets the last solve, or says that the solver is still informed. */
    void (*restart)(talweg_solver *solver);
    /* Drops what it keeps in terms of the scale, which is about to change. */
    void (*forget)(talweg_solver *solver);

    /* The device bytes that `create` takes. It may refuse the size. */
    talweg_status (*plan)(uint64_t *bytes, const talweg_solver *solver);
    talweg_status (*create)(talweg_solver *solver);
    /* Takes a zeroed or half-created state too. */
    void (*destroy)(talweg_solver *solver);
} tw_method;

extern const tw_method tw_gd, tw_cg, tw_bfgs, tw_lbfgs, tw_newton_cg, tw_newton, tw_lm,
    tw_linear_cg;

/* Rows of the option table of a method that takes bounds. */
#define TW_BOUND_OPTIONS                                                                           \
    {"lower", TALWEG_NUMBER, -INFINITY, "[-inf, inf)", "a lower bound on every unknown"},          \
    {                                                                                              \
        "upper", TALWEG_NUMBER, INFINITY, "(-inf, inf]", "an upper bound on every unknown"         \
    }

typedef struct {
    talweg_callback function;
    void *user;
    bool on_host;
    void *host_vector, *host_out; /* from its first call on the host */
} tw_callback;

/* How the solve has gone so far. Lengths are the largest change of a scaled unknown. */
typedef struct {
    double lowest_value, lowest_norm;
    unsigned idle; /* iterations since either fell */
    double last_step, travelled;
    double window_value; /* at the end of the last window of iterations */
    bool stagnant;       /* the last iteration ended a window that gained next to nothing */
    double rescaled_at;  /* the value at which the method last got stuck, and was rescaled */
} tw_course;

struct talweg_solver {
    const tw_method *method;
    tw_spec spec;
    tw_space space;
    tw_callback callbacks[TW_CALLBACK_KINDS];
    void *host_x;
    uint64_t host_x_serial; /* of the buffer that `host_x` has been prefetched from, or 0 */

    tw_point current;
    tw_point trial; /* after a move, the point before */
    tw_point kept;  /* the lowest trial passed over in this iteration */
    tw_buffer direction;
    tw_buffer work[TW_MAX_WORK];
    void *state;   /* the method's */
    bool informed; /* whether the state fits the current point; else the method starts afresh */

    bool started;
    bool iterating;              /* in talweg_solver_iterate or talweg_solver_run */
    bool busy;                   /* in a callback */
    talweg_outcome interruption; /* why a call of a callback did not go on, if it did not fail */
    talweg_report report;
    tw_point start; /* its numbers only */
    tw_course course;

    /* What this iteration's trials showed. */
    unsigned finite_trials;
    bool suspect; /* the values contradict the slopes */
    bool plunged; /* a value was -infinity */
    bool proven;  /* the method's own model shows that the point is a minimum */
};

double tw_option_or(const tw_spec *spec, const char *key, double absent);
/* The value of an option that the method has. */
double tw_solver_option(const talweg_solver *solver, const char *key);
/* Whether the caller has set an option, which the method need not have. */
bool tw_is_given(const talweg_solver *solver, const char *key);
bool tw_is_least_squares(const talweg_solver *solver);

/* Refuses a call on the solver from inside one of its callbacks. */
talweg_status tw_check_idle(const talweg_solver *solver);
/* The same, and a function with an L1 penalty. */
talweg_status tw_check_smooth(const talweg_solver *solver);
/* As tw_check_idle, and a call for `what` only `owner` keeps, or with a `count` other than
 * `needed`. */
talweg_status tw_check_access(const talweg_solver *solver, const tw_method *owner, const char *what,
                              size_t count, size_t needed);
/* Writes the caller's values. If one is not finite, it is refused under `name`. */
talweg_status tw_write_vector(const talweg_solver *solver, const char *name, tw_buffer target,
                              const double *values, size_t count);
/* Makes the next iteration the first of a new solve. */
void tw_solver_restart(talweg_solver *solver);
/* Evaluates the start, unless that is done. */
talweg_status tw_solver_begin(talweg_solver *solver);
/* Makes the method start afresh, before the scale changes. */
void tw_forget_scaled_state(talweg_solver *solver);
bool tw_has_automatic_gtol(const talweg_solver *solver);
/* How far the value has come down since the start. */
double tw_total_fall(const talweg_solver *solver);
/* The gradient norm at which the caller's gtol or rtol ends the solve; 0 without them. */
double tw_solver_tolerance(const talweg_solver *solver);

/* linear-cg keeps its right-hand side here. */
#define TW_RHS 0

#endif
