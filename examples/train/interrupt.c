#include "interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

#include "ranks.h"

/* Atomic, since one of the driver's threads may take the signal. */
static atomic_int caught;

static void remember(int number)
{
    caught = number;
#ifdef _WIN32
    signal(number, remember); /* a handler there serves once */
#endif
}

void interrupt_defer(void)
{
#ifdef _WIN32
    signal(SIGINT, remember);
#else
    const struct sigaction action = {.sa_handler = remember, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
#endif
}

bool interrupt_pending(void)
{
    return ranks_sum(caught) != 0;
}

void interrupt_deliver(void)
{
    if (!caught)
        return;
    signal(caught, SIG_DFL);
    raise(caught);
}
