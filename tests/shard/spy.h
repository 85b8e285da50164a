/* Stands between Talweg and MPI, through MPI's profiling interface. */
#ifndef TESTS_SPY_H
#define TESTS_SPY_H

#include <stddef.h>

typedef struct {
    size_t reduced, gathered; /* bytes of whole buckets */
    size_t largest;           /* bucket */
} traffic;

/* Since this function was last called. */
traffic spy_take_traffic(void);

/* The `nth` gathering from now, counting from 1, reports a failure once it is through. */
void spy_fail_gathering(long nth);
/* The same, but the process is killed instead. */
void spy_die_in_gathering(long nth);

#endif
