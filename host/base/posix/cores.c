#define _GNU_SOURCE /* sched_setaffinity */
#include "base/os.h"

#ifdef __linux__
#include <sched.h>
#include <time.h>

size_t tw_pinnable_cores(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 0;
}

/* Returns this thread's place in the order of arrival, or -1 if the others did not come in time. */
static long meet(size_t threads)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
    static size_t arrived;
    static bool given_up;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;

    pthread_mutex_lock(&lock);
    const long place = (long)arrived++;
    while (arrived < threads && !given_up)
        if (pthread_cond_timedwait(&changed, &lock, &deadline) != 0 && arrived < threads)
            given_up = true;
    const bool met = !given_up;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return met ? place : -1;
}

void tw_pin_with_peers(size_t threads)
{
    long place = meet(threads);
    cpu_set_t allowed;
    if (place < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
        (size_t)CPU_COUNT(&allowed) != threads)
        return;
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &allowed) && place-- != 0)
            CPU_CLR(core, &allowed);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

#else

size_t tw_pinnable_cores(void)
{
    return 0;
}

void tw_pin_with_peers(size_t threads)
{
    (void)threads;
}

#endif
