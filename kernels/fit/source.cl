/* Runs a model in OpenCL C, which knows nothing of lanes, for each lane in turn. */
#pragma once

#include "fit/functions.cl"
#include "fit/model.cl"

constant uchar tw_columns[] = {FIT_COLUMNS};

#if FIT_SOURCE

/* The parameters, then the points below and above each unknown for its central difference. */
#define FIT_BELOW FIT_PARAMETERS
#define FIT_ABOVE (FIT_BELOW + FIT_UNKNOWNS)
#define FIT_TERMS (FIT_ABOVE + FIT_UNKNOWNS)
#define FIT_CALLS 0

INLINE void tw_prepare(tw_vec *t, const tw_vec *p)
{
    for (int k = 0; k < FIT_PARAMETERS; k++)
        t[k] = p[k];
}

INLINE real tw_lane_of(const tw_vec *values, int lane)
{
    return ((const tw_lanes *)values)->lane[lane];
}

INLINE real tw_evaluate_lane(tw_lanes *d, const tw_vec *t, const real *x, int lane)
{
    real p[FIT_PARAMETERS];
    FOR_INDICES (k, FIT_PARAMETERS)
        p[tw_columns[k]] = tw_lane_of(&t[k], lane);
#if FIT_GRADIENT
    real gradient[FIT_PARAMETERS] = {0};
    const real value = model_with_gradient(x, p, gradient);
    FOR_INDICES (k, FIT_UNKNOWNS)
        d[k].lane[lane] = gradient[tw_columns[k]];
    return value;
#else
    FOR_INDICES (k, FIT_UNKNOWNS) {
        const real low = p[tw_columns[k]] = tw_lane_of(&t[FIT_BELOW + k], lane);
        const real at_low = model(x, p);
        const real high = p[tw_columns[k]] = tw_lane_of(&t[FIT_ABOVE + k], lane);
        d[k].lane[lane] = high > low ? (model(x, p) - at_low) / (high - low) : 0;
        p[tw_columns[k]] = tw_lane_of(&t[k], lane);
    }
    return model(x, p);
#endif
}

INLINE tw_vec tw_evaluate(tw_vec *d, tw_vec *t, const tw_vec *x, const tw_vec *calls, int call)
{
    tw_lanes value, derivatives[FIT_UNKNOWNS];
    FOR_EACH_LANE (lane) {
        real variables[FIT_VARIABLES];
        FOR_INDICES (i, FIT_VARIABLES)
            variables[i] = tw_lane_of(&x[i], lane);
        value.lane[lane] = tw_evaluate_lane(derivatives, t, variables, lane);
    }
    FOR_INDICES (k, FIT_UNKNOWNS)
        d[k] = derivatives[k].whole;
    return value.whole;
}

#endif
